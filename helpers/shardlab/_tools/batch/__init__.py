"""A file of prompts in, a file of answers out. To see how it is fast, read _decode.py."""

from ._options import Options
from ._preview import preview
from ._run import run
from ._summary import Summary

__all__ = ["Options", "Summary", "preview", "run"]
