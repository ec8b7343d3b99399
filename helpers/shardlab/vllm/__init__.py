"""How things are said to vLLM: its release, image, flags and variables. vLLM is never imported."""
