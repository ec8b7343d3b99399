"""Preparing a class: its models, its kernel and a rehearsal. Only the command line uses this."""
