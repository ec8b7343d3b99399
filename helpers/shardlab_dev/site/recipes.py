"""The page of recipes: each lesson's `recipe` cell, found by the tasks in recipes.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any

from shardlab.teaching import selection
from shardlab_dev.site import markdown, sources

NOTES: dict[str, Any] = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text("utf-8"))
_OTHER_TASKS: dict[str, str] = NOTES.pop("other_tasks")

_OPENING = """# Recipes

Each recipe works when pasted into an empty file, with only the libraries in its `pip install` line.
Where it needs a model it names a small one, so try it as it stands before you change it. The
recipes have run on CPUs only, and sizes for GPUs are calculated.
"""
_FILE_NAMES = {"bash": "recipe.sh", "python": "recipe.py"}
_ASSIGNED_NAMES = re.compile(r"(?m)^(?:export )?([A-Z][A-Z\d_]*(?:, [A-Z][A-Z\d_]*)*) ?=")
_TRUE_ONLY_IN_THE_LESSON = re.compile(
    r"(It is not run here|Each lesson ends with)[^.]*\.|To try [^.]*in a cell:\s*```[^`]*```"
)
_RELATIVE_LINK_START = re.compile(r"\]\((?!\w+:|#)")


def settings(code: str) -> list[str]:
    """The names in capitals that a recipe sets in its first block of settings."""
    for block in code.split("\n\n"):
        names = []
        for assigned in _ASSIGNED_NAMES.findall(block):
            names += assigned.split(", ")
        if names:
            return names
    return []


def _notes(lesson: Path) -> dict[str, Any]:
    """A lesson that recipes.toml lacks has no notes, and still gets its recipe on the page."""
    return dict(NOTES.get(selection.number(lesson), {}))


def _title_and_introduction(lesson: Path) -> tuple[str, str]:
    recipe_section = sources.prose(lesson).split("## Recipe: ")[-1]
    title, _, introduction = recipe_section.partition("\n")
    introduction = _TRUE_ONLY_IN_THE_LESSON.sub("", introduction).strip()
    introduction = _RELATIVE_LINK_START.sub("](notebooks/", introduction)
    return title[0].upper() + title[1:], introduction


def _section(lesson: Path, title: str, introduction: str) -> str:
    cells = sources.notebook(lesson).cells
    code = next(cell.source for cell in cells if sources.tagged(cell, "recipe"))
    language = sources.language(code)
    if not re.search(r"Save \w+ as", introduction):
        file = _FILE_NAMES[language]
        introduction += f" Save this as `{file}` and run `{language} {file}`."
    parts = [f"## {title}", introduction.strip()]
    to_change = _notes(lesson).get("change") or ", ".join(f"`{name}`" for name in settings(code))
    if to_change:
        parts.append(f"**Change:** {to_change}")
    parts.append(markdown.fence(code, language))
    parts.append(f"It comes from lesson [{selection.title(lesson)}](notebooks/{lesson.name})")
    return "\n\n".join(parts)


def page(root: Path, lessons: list[Path]) -> str:
    rows = []
    sections = []
    for lesson in lessons:
        title, introduction = _title_and_introduction(lesson)
        anchor = markdown.anchor(title)
        for task in _notes(lesson).get("tasks", [title]):
            rows.append((task, f"[{title}](#{anchor})"))
        sections.append(_section(lesson, title, introduction))
    for task, link in _OTHER_TASKS.items():
        (target,) = markdown.targets(link)
        if (root / target.partition("#")[0]).exists():  # an instructor's own course may lack it
            rows.append((task, link))
    table = markdown.table(("Task", "Recipe"), rows)
    return "\n\n".join([_OPENING, table, *sections]) + "\n"
