"""The transformers engine. decode.py says why it is fast."""
