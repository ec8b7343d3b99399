"""The helper package of the shardlab lessons.

A lesson mostly uses `lesson`, `hardware`, `hub` and `serving`, which are short enough to read.
docs/package.md lists every public name.
"""

__all__ = ["InputError", "ShardlabError"]


class ShardlabError(Exception):
    """Something could not be done. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        """In a notebook, show only the message. A traceback through the package would hide it."""
        return [str(self)]


class InputError(ShardlabError):
    """What was asked for is wrong or impossible."""
