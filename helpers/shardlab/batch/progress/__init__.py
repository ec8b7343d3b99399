"""The folder OUT.progress, from which a run continues."""
