"""Finding and reading what the site is made from."""

import re
from pathlib import Path
from typing import Any

import nbformat

from shardlab_dev.site import markdown


def lessons(root: Path) -> list[Path]:
    return sorted(root.glob("notebooks/*.ipynb"))


def pages(root: Path) -> list[Path]:
    """The README, then the Markdown pages in the order of the README's tables, then the rest."""
    readme = root / "README.md"
    position = {}
    for index, path in enumerate(_linked_from_tables(readme)):
        position[path] = index
    unlisted = max(position.values(), default=0) + 1
    others = sorted([*root.glob("*.md"), *root.glob("docs/*.md")])
    others.remove(readme)
    others.sort(key=lambda path: position.get(path, unlisted))
    return [readme, *others]


def _linked_from_tables(page: Path) -> list[Path]:
    linked = []
    for block in markdown.blocks(page.read_text("utf-8")):
        if not block.startswith("|"):
            continue
        for target in markdown.targets(block):
            name, _, _ = target.partition("#")
            linked.append(page.parent / name)
    return linked


def notebook(path: Path) -> Any:
    return nbformat.read(path, as_version=4)


def prose(path: Path) -> str:
    """The Markdown of a page or a lesson."""
    if path.suffix != ".ipynb":
        return path.read_text("utf-8")
    cells = notebook(path).cells
    return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def tagged(cell: Any, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def language(code: str) -> str:
    return "bash" if re.match(r"#!.*sh\b", code) else "python"
