"""Paths that the user types, the package's own folders, and reading a small file."""

import os
import tempfile
from pathlib import Path

from shardlab import InputError, ShardlabError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries notebooks/ and slurm/ inside the package; a checkout has them at its top.
COURSE = _PACKAGE / "_files" if (_PACKAGE / "_files").is_dir() else _PACKAGE.parents[1]


def user_path(text: str | os.PathLike[str]) -> Path:
    """The path with a leading ~ expanded. As in a shell, an unknown user's ~name is kept."""
    try:
        return Path(text).expanduser()
    except (RuntimeError, ValueError):  # there is no such user, or no user can have that name
        return Path(text)


def exists(path: str | os.PathLike[str]) -> bool:
    """Whether the path exists. Unlike `Path.exists`, a too long or forbidden path gives False."""
    try:
        return Path(path).exists()
    except OSError:
        return False


def state_folder() -> Path:
    """The folder for files that a later command must find again. Only this user can enter it."""
    parent = user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    folder = parent / "shardlab"
    way_out = "Point XDG_STATE_HOME elsewhere."
    if str(folder).startswith("~"):
        raise ShardlabError(f"Cannot make {folder}: that home folder is not known. {way_out}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ShardlabError(f"Cannot make {folder}: {error.strerror}. {way_out}") from error
    return folder


def private_folder() -> Path:
    """A new folder that only this user can enter.

    It is in /tmp if possible, because the path of a socket in it may have 107 bytes at most.
    """
    parent = "/tmp" if os.access("/tmp", os.W_OK) else None
    return Path(tempfile.mkdtemp(prefix="shardlab-", dir=parent))


def small_file(path: Path, most_bytes: int, way_out: str) -> bytes:
    """The file's content. A file of more than `most_bytes` is refused, and not read to its end."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {way_out}") from error
    if len(content) > most_bytes:
        raise InputError(
            f"{path} is over {most_bytes // 1024:,} KiB, which is too large. {way_out}"
        )
    return content


def typed_folder(text: str | Path) -> Path:
    """A folder that the user typed. An unknown user's ~name is refused, and not made a folder."""
    folder = user_path(text)
    if str(folder).startswith("~"):
        raise InputError(f"{text} starts with an unknown user's home. Write the path in full.")
    return folder
