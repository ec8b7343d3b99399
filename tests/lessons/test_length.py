"""A lesson's stated time covers its core, by the rule in docs/development.md."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from shardlab_dev.running import LESSONS

WORDS_A_MINUTE = 110
CODE_LINES_A_MINUTE = 8
EXERCISE_MINUTES = 2


def code_minutes(code):
    return sum(bool(line.strip()) for line in code.splitlines()) / CODE_LINES_A_MINUTE


def text_minutes(text):
    code = "".join(re.findall(r"(?s)```\w*\n(.*?)```", text))
    prose = re.sub(r"(?s)```.*?```", "", text)
    words = [word for word in prose.split() if re.search(r"\w", word)]
    return len(words) / WORDS_A_MINUTE + code_minutes(code) + prose.count("**Predict")


def cell_minutes(cell):
    if "exercise" in cell.metadata.get("tags", []):
        return EXERCISE_MINUTES
    pictures = sum("image/png" in output.get("data", {}) for output in cell.outputs)
    is_folded = cell.metadata.get("jupyter", {}).get("source_hidden")
    return pictures + (0 if is_folded else code_minutes(cell.source))


def core_minutes(cells):
    """A lab counts as its stated time, from its heading down to its solution."""
    minutes = 0
    section = "core"
    for cell in cells:
        if cell.cell_type == "markdown":
            for part in re.split(r"(?m)^(?=## )", cell.source):
                if part.startswith("## Lab"):
                    section = "lab"
                    minutes += int(re.match(r".*\((\d+) minutes\)", part)[1])
                elif part.startswith("## "):
                    section = "extra" if re.match("## (Optional|Recipe)", part) else "core"
                if section == "core":
                    minutes += text_minutes(part)
        elif section == "core":
            minutes += cell_minutes(cell)
        elif section == "lab" and "solution" in cell.metadata.get("tags", []):
            section = "core"
    return minutes


def test_the_count_follows_the_rule():
    folded = {"tags": ["solution"], "jupyter": {"source_hidden": True}}
    cells = [
        new_markdown_cell("**Predict.** " + "word " * 219),
        new_code_cell("...", metadata={"tags": ["exercise"]}),
        new_markdown_cell("## Lab: try it (10 minutes)\n" + "word " * 500),
        new_code_cell("answer = 1", metadata=folded),
        new_code_cell("x = 1\n\n" * 16),
        new_markdown_cell("## Optional: more\n" + "word " * 500),
        new_code_cell("x = 1\n" * 80),
    ]
    assert core_minutes(cells) == (2 + 1) + 2 + 10 + 2


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_the_stated_time_covers_the_core(path):
    cells = nbformat.read(path, 4).cells
    stated = int(re.search(r"\*\*Time:\*\* about (\d+) minutes", cells[0].source)[1])
    assert core_minutes(cells) <= stated
