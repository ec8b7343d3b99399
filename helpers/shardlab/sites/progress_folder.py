"""Where a class's progress folder is, and whether it keeps learners' lines from each other."""

import os
import stat
from pathlib import Path

from shardlab import InputError, sites
from shardlab.plumbing import shell
from shardlab.sites.keys import Site

MODE = 0o1733  # others may add files, but not list them, nor remove each other's


def of(site: Site) -> Path | None:
    if not site.progress:
        return None
    try:
        return Path(shell.expanded(site.progress, site.account))
    except InputError as error:
        raise InputError(f"The progress folder {error}") from error


def is_private(folder: Path) -> bool:
    mode = folder.stat().st_mode
    others_can_list = mode & (stat.S_IRGRP | stat.S_IROTH)
    return stat.S_ISDIR(mode) and bool(mode & stat.S_ISVTX) and not others_can_list


def of_this_kernel() -> Path | None:
    """The folder of the site in $SHARDLAB_SITE, if it is there and private."""
    if not os.environ.get("SHARDLAB_SITE"):
        return None
    try:
        folder = of(sites.chosen())
        return folder if folder and is_private(folder) and os.access(folder, os.W_OK) else None
    except (InputError, OSError):
        return None
