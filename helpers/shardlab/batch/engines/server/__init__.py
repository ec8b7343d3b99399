"""The engine that asks a running server."""
