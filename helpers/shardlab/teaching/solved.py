"""Which labs a learner has solved. The only record is a folder beside the notebooks."""

import contextlib
import datetime
import json
import re
from pathlib import Path

from shardlab import InputError
from shardlab.teaching import course_copy, selection

_FOLDER = ".solved"  # with a file for each lab, so that two kernels never write the same one


def record(lab: str) -> None:
    """A kernel works in its notebook's folder. A folder that cannot be written is no error."""
    with contextlib.suppress(OSError):
        if any(Path().glob("*.ipynb")):
            Path(_FOLDER).mkdir(exist_ok=True)
            Path(_FOLDER, lab).touch(exist_ok=False)  # its time is that of the first success


def lab_of(lesson: Path) -> str:
    cells = json.loads(lesson.read_bytes())["cells"]
    first = next(n for n, cell in enumerate(cells) if "lab" in cell["metadata"].get("tags", []))
    code = "\n".join("".join(cell["source"]) for cell in cells[first:])
    return str(re.findall(r'(?m)^check\("([\w-]+)"', code)[0])


def in_copy(folder: Path) -> dict[str, str | None]:
    """For each lesson, the day on which its lab was first solved."""
    notebooks = folder / "notebooks" if (folder / "notebooks").is_dir() else folder
    if not notebooks.is_dir() or ".ipynb" not in {path.suffix for path in notebooks.iterdir()}:
        raise InputError(f"{folder} has no lessons. Name the folder that shardlab lessons made.")
    days: dict[str, str | None] = {}
    is_for_a_class = bool(course_copy.site_of(notebooks.parent))
    for lesson in selection.lessons():
        if is_for_a_class and not (notebooks / lesson.name).exists():
            continue
        record_file = notebooks / _FOLDER / lab_of(lesson)
        days[lesson.stem] = None
        if record_file.is_file():
            days[lesson.stem] = str(datetime.date.fromtimestamp(record_file.stat().st_mtime))
    return days
