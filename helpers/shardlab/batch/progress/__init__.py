"""The folder OUT.progress, which holds a run's answers and its run.json.

Whether a later run may continue from it is decided in batch/resuming.py.
"""
