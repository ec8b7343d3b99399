"""Suggestions for a mistyped name."""

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> str:
    """A question to add to a message, with the known names that are close to `word`, if any."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=3, cutoff=0.6)
    if not close:
        return ""
    choices = " or ".join(by_lower_case[name] for name in close)
    return f" Did you mean {choices}?"
