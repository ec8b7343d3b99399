"""Which lessons a course has, what they build on, and which models they load."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardlab import InputError, hub
from shardlab.plumbing.paths import COURSE

PREREQUISITES = re.compile(r"\*\*You need:\*\*.*")  # in a lesson's first cell
_NUMBER_OR_RANGE = re.compile(r"\b(\d\d)(?: to (\d\d))?\b(?! GiB)")


def number(lesson: Path) -> str:
    return lesson.name[:2]


def lessons(numbers: Sequence[str] = ()) -> list[Path]:
    """The lessons with these numbers, or all lessons if no number is given."""
    all_lessons = sorted(COURSE.glob("notebooks/*.ipynb"))
    if not numbers:
        return all_lessons
    wanted = {one.zfill(2) for one in numbers}
    known = set(map(number, all_lessons))
    unknown = wanted - known
    if unknown:
        raise InputError(
            f"There is no lesson {min(unknown)}. Give numbers from 00 to {max(known)}."
        )
    return [path for path in all_lessons if number(path) in wanted]


def in_words(numbers: Sequence[str]) -> str:
    """Such as "lesson 03", or "lessons 01, 03 and 04"."""
    *others, last = numbers
    return f"lessons {', '.join(others)} and {last}" if others else f"lesson {last}"


def _opening(lesson: Path) -> str:
    return "".join(json.loads(lesson.read_bytes())["cells"][0]["source"])


def title(lesson: Path) -> str:
    return _opening(lesson).partition("\n")[0].removeprefix("# ")


def _prerequisites(lesson: Path) -> Iterator[str]:
    for line in PREREQUISITES.findall(_opening(lesson)):
        for first, last in _NUMBER_OR_RANGE.findall(line):
            yield from (f"{one:02}" for one in range(int(first), int(last or first) + 1))


def lacking(lesson: Path, chosen: Sequence[Path]) -> list[str]:
    """The numbers of the lessons that this one builds on, and that are not chosen."""
    return [one for one in _prerequisites(lesson) if one not in map(number, chosen)]


def notes_on_prerequisites(chosen: Sequence[Path]) -> list[str]:
    notes = []
    for lesson in chosen:
        left_out = lacking(lesson, chosen)
        if left_out:
            notes.append(
                f"Lesson {number(lesson)} builds on {in_words(left_out)}, "
                "which this class leaves out."
            )
    return notes


def needs_practice_cluster(chosen: Sequence[Path], submit: bool) -> bool:
    """With `submit`, only a lesson that has no SUBMIT switch does."""
    for lesson in chosen:
        text = lesson.read_text("utf-8")
        if "cluster.connect(" in text and not (submit and "SUBMIT = False" in text):
            return True
    return False


def models(chosen: Sequence[Path], site_name: str | None) -> list[str]:
    return hub.of_lessons(map(number, chosen), site_name)
