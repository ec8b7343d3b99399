"""Printed tables keep their columns on a phone, and printed prose wraps."""

import nbformat
import pytest
from nbformat import v4

from shardlab_dev.site import columns, markdown
from shardlab_dev.site.__main__ import build

PROSE = "This sentence is much too long for one line of a phone, and so it must wrap."
TABLE = [
    "model             accuracy   kappa with the labels   rows that changed",
    "reference, again     78.6%                    0.71                   0",
]

# How many lines a text in a box takes, and where its right edge is.
MEASURE = """(box, text) => {
    const nodes = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
    while (nodes.nextNode() && !nodes.currentNode.data.includes(text));
    const start = nodes.currentNode.data.indexOf(text);
    const range = new Range();
    range.setStart(nodes.currentNode, start);
    range.setEnd(nodes.currentNode, start + text.length);
    const lines = new Set([...range.getClientRects()].map(part => part.top)).size;
    return {lines, right: range.getBoundingClientRect().right};
}"""


@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        ([PROSE, *TABLE, "", PROSE], {1, 2}),
        (["Cause: The job reached its time limit,", "  and Slurm ended it."], set()),
        (["without the mask: 'Grass is'", "with the mask:    'Grass'"], {0, 1}),
        ([" 1 at once: 4.7 times as fast", "16 at once: 1.8 times as fast"], {0, 1}),
        (["Jobs    Name a project", "        and a partition."], {0, 1}),
        (["260M\t/scratch"], {0}),
        (["====== Result ======"], {0}),
    ],
)
def test_rows_are_told_from_prose(lines, rows):
    assert columns.rows(lines) == rows


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::myst_parser")  # about its own use of Sphinx
def test_on_a_phone_a_table_scrolls_in_its_box_and_prose_wraps(small_course, tmp_path, page):
    printed = "\n".join([PROSE, *TABLE])
    path = small_course / "notebooks/42_small.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells[2].outputs = [v4.new_output("stream", text=f"\x1b[1m{printed}\x1b[0m")]
    blocks = [markdown.fence(printed, language) for language in ("", "text", "console")]
    notebook.cells[3].source = "\n\n".join(blocks)
    nbformat.write(notebook, path)
    assert build(small_course, tmp_path / "out") == []

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "out/notebooks/42_small.html").as_uri())
    page.locator("pre.too-wide").nth(3).wait_for()
    boxes = page.locator("pre", has_text=PROSE).all()
    assert len(boxes) == 4
    for box in boxes:
        assert box.text_content().strip() == printed
        prose = box.evaluate(MEASURE, PROSE)
        assert prose["lines"] > 1
        assert prose["right"] <= 390
        row = box.evaluate(MEASURE, TABLE[0])
        assert row["lines"] == 1
        assert row["right"] > 390
        box.evaluate("box => box.scrollTo(1000, 0)")
        assert box.evaluate(MEASURE, TABLE[0])["right"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
