"""A class's progress folder, where each check leaves one line for the instructor.

The folder works like a letter box. Anyone may add a file, but only its owner can list the files,
and their names cannot be guessed. A line's author is its file's owner, which cannot be forged.
"""

import contextlib
import os
import re
import secrets
import stat
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from shardlab import InputError
from shardlab.sites import progress_folder

# The outcomes that count as a try. A check's reply begins with the same words.
RIGHT = "Right"
WRONG = "Not yet"
_LINE = re.compile(r"([\w-]+)\t([\dT:.+-]+)\t([A-Za-z ]+)\n", re.ASCII)
_LONGEST_LINE_BYTES = 200


class Line(NamedTuple):
    time: datetime
    user: str
    check: str
    outcome: str


def prepare(folder: Path) -> None:
    """Make the folder. One that holds other files keeps its mode, which may be needed for those."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not progress_folder.is_private(folder) and not any(folder.iterdir()):
            folder.chmod(progress_folder.MODE)
    except OSError as error:
        raise InputError(
            f"Cannot make the progress folder {folder}: {error.strerror}. "
            "In the site file, name a new folder in a place where you can write."
        ) from error


def record(check: str, outcome: str) -> None:
    """Leave a line, if this kernel's class has a progress folder. A failure is no error."""
    folder = progress_folder.of_this_kernel()
    if folder is None:
        return
    line = f"{check}\t{datetime.now(UTC).isoformat()}\t{outcome}\n"
    with contextlib.suppress(OSError), (folder / secrets.token_hex(16)).open("x") as file:
        os.fchmod(file.fileno(), 0o644)  # whatever the learner's umask, the instructor must read it
        file.write(line)


def _user_name(uid: int) -> str:
    import pwd  # Windows lacks it

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _line_in(path: Path) -> Line | None:
    """Anyone can put anything into the folder, such as a link or a pipe, and that is left out."""
    with contextlib.suppress(OSError, ValueError, OverflowError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            text = os.read(descriptor, _LONGEST_LINE_BYTES).decode()
        finally:
            os.close(descriptor)
        found = _LINE.fullmatch(text)
        if found and stat.S_ISREG(status.st_mode):
            time = datetime.fromisoformat(found[2]).astimezone(UTC)
            return Line(time, _user_name(status.st_uid), found[1], found[3])
    return None


def lines(folder: Path) -> list[Line]:
    """All lines, the earliest first."""
    try:
        paths = list(folder.iterdir())
    except FileNotFoundError as error:
        raise InputError(
            f"The progress folder {folder} does not exist. Make it with: shardlab fetch --site FILE"
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Only the instructor who made it sees the "
            "class. For your own labs, run: shardlab lessons DIR --status"
        ) from error
    return sorted(filter(None, map(_line_in, paths)))
