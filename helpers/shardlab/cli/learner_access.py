"""The note on files that a class cannot read."""

import sys
from pathlib import Path


def warn_if_learners_cannot_read(path: Path) -> None:
    from shardlab.teaching import staging

    warning = staging.access_warning(path)
    if warning:
        print(f"Note: {warning}", file=sys.stderr)
