"""The note on files that a class cannot read."""

import sys
from pathlib import Path


def warn_if_learners_cannot_read(path: Path) -> None:
    from shardlab.teaching import access

    obstacle = access.worst(access.on_the_way_to(path))
    if obstacle:
        print(f"Note: {obstacle} Check that your learners can read {path}.", file=sys.stderr)
