"""The engine that asks a running server. client.py sends the rows, and retries."""
