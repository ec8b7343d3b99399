"""The notes that tell the user what a run has noticed or decided."""

import sys
from collections.abc import Callable

Notify = Callable[[str], None]  # shows a note to the user


class Corrected(str):
    """A note on something in the input that release 6cb2f68 read wrongly."""


def notifier(quiet: bool) -> Notify:
    """A function that prints each note only once."""
    from tqdm.auto import tqdm  # slow to import

    printed = set()

    def notify(note: str) -> None:
        if note not in printed and not quiet:
            printed.add(note)
            tqdm.write(note, file=sys.stderr)

    return notify
