"""Whether a user other than their owner can read and run some files, judged by their modes."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

READ = stat.S_IROTH
WRITE = stat.S_IWOTH
ENTER = stat.S_IXOTH  # for a program, to run it
_NOT_NEEDED = ("__pycache__", ".locks", ".lock", ".no_exist")
_MOST_LINKS = 40  # as in Linux


@dataclass(frozen=True)
class Obstacle:
    """A file or a folder that is not open to every user."""

    path: Path
    verb: str
    others: str  # who is let in beside its owner; empty for nobody

    def __str__(self) -> str:
        others = f" and {self.others}" if self.others else ""
        return f"Only its owner{others} can {self.verb} {self.path}."


def _let_in_as_group(path: Path, status: os.stat_result) -> str:
    import grp  # Windows has neither
    import pwd

    if hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path):
        return "those in its access list"
    try:
        group = grp.getgrgid(status.st_gid)
        is_personal = group.gr_name == pwd.getpwuid(status.st_uid).pw_name and not group.gr_mem
    except KeyError:
        return f"the group {status.st_gid}"
    return "" if is_personal else f"the group {group.gr_name}"


def at(path: Path, needed: int) -> Iterator[Obstacle]:
    """This one file or folder, if others lack any of the permissions `needed`."""
    status = path.stat()
    lacking = needed & ~status.st_mode
    if not lacking:
        return
    verb = "read" if lacking & READ else "write to"
    if lacking & ENTER:
        verb = "enter" if stat.S_ISDIR(status.st_mode) else "run"
    group_has_them = status.st_mode >> 3 & needed == needed
    yield Obstacle(path, verb, _let_in_as_group(path, status) if group_has_them else "")


def on_the_way_to(path: Path, links: int = 0) -> Iterator[Obstacle]:
    """The folders that one must enter to reach `path`, also those to which its links lead."""
    path = path.absolute()
    for step in (*reversed(path.parents), path):
        if not os.path.lexists(step):
            return
        folder = Path(os.path.realpath(step.parent))
        yield from at(folder, ENTER)
        if step.is_symlink() and links < _MOST_LINKS:
            yield from on_the_way_to(folder / step.readlink(), links + 1)


def _within(path: Path, visited: set[str]) -> Iterator[Obstacle]:
    if not path.is_dir():
        if path.exists():
            yield from at(path, READ | ENTER if path.stat().st_mode & stat.S_IXUSR else READ)
        return
    real_path = os.path.realpath(path)
    if real_path in visited:
        return
    visited.add(real_path)
    yield from at(path, READ | ENTER)
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name in _NOT_NEEDED:
            continue
        if entry.is_symlink():
            yield from on_the_way_to(Path(entry))
        yield from _within(Path(entry), visited)


def to_reading(path: Path) -> Iterator[Obstacle]:
    """All that keeps others from `path`, and from any file in it."""
    yield from on_the_way_to(path)
    yield from _within(path, set())


def worst(obstacles: Iterator[Obstacle]) -> Obstacle | None:
    """The first that lets nobody in, or else the first of all."""
    first = None
    for obstacle in obstacles:
        if not obstacle.others:
            return obstacle
        first = first or obstacle
    return first
