"""The learner's own copy of the course: making it, and bringing it up to date."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardlab import InputError
from shardlab.plumbing.paths import COURSE
from shardlab.teaching.edition import Edition

_DATA = ("notebooks/*.csv", "notebooks/recorded.json")
_SCRIPTS = ("slurm/*.sbatch", "slurm/*.sh")
_SITE = ".shardlab-site"  # in a class's copy, so that an update keeps the site's values
# In a copy, this file has the digest of each file as we wrote it.
_RECORD = ".shardlab-copy.json"
# The same for the copies that the first release made, which wrote no record.
_FIRST_RELEASE = Path(__file__).with_name("first_release.json")


def _without_outputs(notebook: dict[str, Any]) -> bytes:
    for cell in notebook["cells"]:
        cell["metadata"].pop("slides", None)  # their notes may hold answers
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def _course_files(edition: Edition) -> dict[str, bytes]:
    """What a new copy holds, by each file's name in it."""
    files = {path: _without_outputs(edition.notebook(path)) for path in edition.lessons}
    in_lessons = b"".join(files.values())
    for pattern in _DATA:
        for path in COURSE.glob(pattern):
            if not edition.site.lessons or path.name.encode() in in_lessons:
                files[path] = path.read_bytes()
    for pattern in _SCRIPTS:
        for path in COURSE.glob(pattern):
            files[path] = edition.script(path.read_text("utf-8")).encode()
    return {f"{path.parent.name}/{path.name}": files[path] for path in sorted(files)}


def _cells(notebook: bytes) -> list[list[str]]:
    """Each cell's type and text. Running a notebook's last cell adds an empty one."""
    cells = []
    for cell in json.loads(notebook)["cells"]:
        source = "".join(cell["source"]).strip()
        if source:
            cells.append([cell["cell_type"], source])
    return cells


def _digest_of(name: str, content: bytes) -> str:
    """Equal for two files if neither has been edited."""
    if name.endswith(".ipynb"):
        content = json.dumps(_cells(content)).encode()
    return hashlib.sha256(content).hexdigest()


def _digest(path: Path) -> str:
    """Empty for a file that we cannot read."""
    try:
        return _digest_of(path.name, path.read_bytes())
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def site_of(folder: Path) -> str:
    """The site for which this copy was made. Empty if there is none."""
    try:
        return os.fsdecode((folder / _SITE).read_bytes()).removesuffix("\n")
    except OSError:
        return ""


def _record_in(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _RECORD).read_bytes()))
    return {}


def _write(path: Path, content: bytes) -> None:
    # A half-written file under the real name would count as the learner's work, and be kept.
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder you can write to."
        ) from error


@dataclass(frozen=True)
class Kept:
    """A file that has a newer version, and that an update must not replace."""

    name: str
    new_name: str
    read_by: str = ""  # the kept lesson that needs it, if the learner has not changed it


class Copy:
    """The files in a learner's folder, compared with ours."""

    def __init__(self, folder: Path, edition: Edition) -> None:
        self._folder = folder
        self._site_name = edition.site_name
        self._files = _course_files(edition)
        self._ours = {name: _digest_of(name, content) for name, content in self._files.items()}
        self._written: dict[str, str] = json.loads(_FIRST_RELEASE.read_bytes())
        self._written.update(_record_in(folder))

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self._folder / name)

    def _is_unchanged(self, name: str) -> bool:
        path = self._folder / name
        return not path.is_symlink() and _digest(path) == self._written.get(name)

    def _put(self, name: str, under: str) -> None:
        _write(self._folder / under, self._files[name])
        self._written[under] = self._ours[name]
        _write(self._folder / _RECORD, json.dumps(self._written, indent=1).encode())

    def _place_beside(self, name: str) -> str:
        """A name for our version: a free one, or that of an earlier one with no work in it."""
        path = Path(name)
        number = 1
        while True:
            suffix = ".new" if number == 1 else f".new{number}"
            beside = path.with_suffix(f"{suffix}{path.suffix}").as_posix()
            has_our_version = self._written.get(beside) == self._ours[name]
            if has_our_version or not self._exists(beside) or self._is_unchanged(beside):
                return beside
            number += 1

    def _reader_of(self, name: str, notebooks: Sequence[str]) -> str:
        for notebook in notebooks:
            with contextlib.suppress(OSError):
                if Path(name).name.encode() in (self._folder / notebook).read_bytes():
                    return notebook
        return ""

    def _older(self) -> list[str]:
        """The files that come from another version than ours, edited or not."""
        older = []
        for name, ours in self._ours.items():
            if self._exists(name) and ours not in (
                self._written.get(name),
                _digest(self._folder / name),
            ):
                older.append(name)
        return older

    def _plan_update(self) -> tuple[list[str], list[Kept]]:
        """The older files that an update replaces, and those that it keeps."""
        older = self._older()
        changed = [name for name in older if not self._is_unchanged(name)]
        kept_lessons = [name for name in changed if name.endswith(".ipynb")]
        replaceable = []
        kept = []
        for name in older:
            is_unchanged_input = name not in changed and not name.endswith(".ipynb")
            read_by = self._reader_of(name, kept_lessons) if is_unchanged_input else ""
            if name in changed or read_by:
                kept.append(Kept(name, self._place_beside(name), read_by))
            else:
                replaceable.append(name)
        return replaceable, kept

    def _lacks_new_version(self, file: Kept) -> bool:
        is_current = self._written.get(file.new_name) == self._ours[file.name]
        return not (is_current and self._exists(file.new_name))

    def count_newer_files(self) -> int:
        """How many files `update` would write."""
        replaceable, kept = self._plan_update()
        return len(replaceable) + sum(self._lacks_new_version(file) for file in kept)

    def add_missing(self) -> tuple[list[str], list[str]]:
        """Returns the files written, and those left as they were."""
        if self._site_name != site_of(self._folder):
            _write(self._folder / _SITE, os.fsencode(f"{self._site_name}\n"))
        missing = [name for name in self._ours if not self._exists(name)]
        for name in missing:
            self._put(name, under=name)
        return missing, [name for name in self._ours if name not in missing]

    def update(self) -> tuple[list[str], list[Kept]]:
        """Replace what the learner has not changed, and put our version beside the rest."""
        replaceable, kept = self._plan_update()
        for name in replaceable:
            self._put(name, under=name)
        for file in filter(self._lacks_new_version, kept):
            self._put(file.name, under=file.new_name)
        return replaceable, kept


def copy(folder: Path, edition: Edition | None = None) -> None:
    """Add the files that `folder` lacks, by default those of the whole course."""
    Copy(folder, edition or Edition()).add_missing()
