"""Writing Sphinx's sources. The checkout's files stay as a code host and JupyterLab want them."""

import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat import v4

from shardlab.exercises import verdicts
from shardlab_dev import troubleshooting
from shardlab_dev.site import commands, decks, markdown, outputs, recipes, sources, syllabi
from shardlab_dev.site.branding import Branding
from shardlab_dev.site.relinking import relinked, stage_scripts, write_text

# The groups of the menu. A page that matches none of these goes under "Manual".
_MENU = {
    "The course, part 1: One machine": ["notebooks/0[0-4]_*"],
    "The course, part 2: Several GPUs and nodes": ["notebooks/0[5-8]_*"],
    "Part 3: Running it": ["notebooks/09_*", "notebooks/1[01]_*"],
    "Part 4: Speed and scale": ["notebooks/1[2-4]_*"],
    "Part 5: Your own project": ["notebooks/1[5-7]_*"],
    "In a hurry": [
        "recipes",
        "docs/cheat-sheet",
        "commands",
        "docs/troubleshooting",
        "docs/glossary",
    ],
    "Teach": ["docs/teaching", "docs/class", "slides", "docs/self-assessment"],
}
_GLOSSARY_ROW = re.compile(r"(?m)^\| \*\*(.+?)\*\* \| (.+) \| (.+) \|$")


def _safe_output(output: Any) -> Any:
    html = outputs.rich(output)
    if html:
        return v4.new_output("display_data", {"text/html": html})
    return v4.new_output("stream", name="stdout", text=outputs.plain(output).rstrip() + "\n")


def _prepare_code_cell(cell: Any) -> None:
    if any(output.get("text", "").startswith(verdicts.NOT_TRIED) for output in cell.outputs):
        cell.outputs = []  # that reply asks for something that a page cannot do
    elif sources.tagged(cell, "solution"):
        cell.metadata.tags = ["hide-cell"]
        cell.source = re.sub(r"\A# Solution.*\n", "", cell.source)
    elif cell.metadata.get("jupyter", {}).get("source_hidden"):
        cell.metadata.tags = ["hide-input"]
        cell.metadata.mystnb = {
            "code_prompt_show": "Show the code",
            "code_prompt_hide": "Hide the code",
        }
        cell.source = cell.source.replace(" (click to unfold)", "", 1)
    cell.outputs = [_safe_output(output) for output in cell.outputs]


def _lesson(path: Path, root: Path, staged: Path) -> str:
    notebook = sources.notebook(path)
    notebook.metadata.language_info.pygments_lexer = "ipython3"  # for lines that start with ! or %%
    for index, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown":
            cell.source = relinked(cell.source, path, root, staged)
        elif cell.cell_type == "raw":
            code = markdown.fence(cell.source, sources.language(cell.source))
            notebook.cells[index] = v4.new_markdown_cell(code)
        elif cell.source.startswith("%%writefile") and "\n#!/bin/bash" in cell.source:
            notebook.cells[index] = v4.new_markdown_cell(markdown.fence(cell.source, "bash"))
        else:
            _prepare_code_cell(cell)
    return str(nbformat.writes(notebook))


def _glossary(text: str) -> str:
    """The tables as Sphinx's own glossary, so that a search leads to the term itself."""
    for block in markdown.blocks(text):
        definitions = []
        for term, meaning, lesson in _GLOSSARY_ROW.findall(block):
            definitions.append(f"{term}\n    {meaning} Lesson {lesson}.")
        if definitions:
            text = text.replace(block, markdown.fence("\n\n".join(definitions), "{glossary}"))
    return text


def _page(path: Path, root: Path, staged: Path) -> str:
    text = relinked(sources.prose(path), path, root, staged)
    if path.stem == "glossary":
        return _glossary(text)
    if path.stem == "teaching":
        return syllabi.with_links(text, sources.lessons(root))
    if path.stem == "troubleshooting":
        return f"{text}\n{troubleshooting.known_messages()}"
    return text


def _menu(names: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    grouped = set()
    for caption, patterns in _MENU.items():
        groups[caption] = []
        for pattern in patterns:
            groups[caption] += [name for name in names if Path(name).match(pattern)]
        grouped.update(groups[caption])
    groups["Manual"] = [name for name in names if name not in grouped]

    trees = []
    for caption, group in groups.items():
        if group:
            tree = "\n".join([f":caption: {caption}", ":hidden:", "", *group])
            trees.append(markdown.fence(tree, "{toctree}"))
    return "\n\n".join(trees)


def write(root: Path, staged: Path, built: Path, branding: Branding) -> None:
    """Write Sphinx's sources into `staged`. The slides need no Sphinx, and go into `built`."""
    root = root.resolve()
    lessons = sources.lessons(root)
    readme, *pages = sources.pages(root)
    for path in lessons:
        write_text(staged / path.relative_to(root), _lesson(path, root, staged))
        write_text(built / "slides" / f"{path.stem}.html", decks.deck(path, branding))
    for path in pages:
        write_text(staged / path.relative_to(root), _page(path, root, staged))
    stage_scripts(root, staged)

    generated_pages = {
        "recipes": relinked(recipes.page(root, lessons), readme, root, staged),
        "commands": commands.page(),
        "slides": decks.page(lessons),
    }
    for name, text in generated_pages.items():
        write_text(staged / f"{name}.md", text)

    names = [path.relative_to(root).with_suffix("").as_posix() for path in lessons + pages]
    names += generated_pages.keys()
    write_text(staged / "index.md", f"{_page(readme, root, staged)}\n\n{_menu(names)}\n")
