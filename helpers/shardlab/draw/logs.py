"""Lesson 10: where a log's errors lie, and how to read them."""

from collections.abc import Sequence

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import GREY, INK, PALE, RED, canvas, finish
from shardlab.draw.sheet import LIGHT_GREEN, Sheet

_FULL_LINE_CHARACTERS = 200  # a line of this length or more gets a stroke of height 1
_ERROR_HEIGHT = 1.15

# Each step has a question, the way to answer it, and what the answer tells you.
_STEPS = (
    (
        "1. What is the FIRST error?",
        "Search from the top.\nPass over warnings.",
        "Later ones mostly\nfollow from it.",
    ),
    (
        "2. WHO had it?",
        "Read the prefix:\nrank, process, node.",
        "All ranks: your settings.\nOne: its GPU or node.",
    ),
    (
        "3. How SMALL can it be?",
        "One GPU, a small model,\na short interactive job.",
        "Change one thing\nat a time.",
    ),
)


def _label_error(axes: Axes, which: str, line_number: int, line_count: int, height: float) -> None:
    """The label reaches towards the middle of the picture, so that it stays inside."""
    if line_number > line_count / 2:
        alignment = "right"
        arrow_start = (1, 0)
    else:
        alignment = "left"
        arrow_start = (0, 0)
    axes.annotate(
        f"{which} error, line {line_number}",
        (line_number, _ERROR_HEIGHT),
        (line_number, height),
        ha=alignment,
        color=INK,
        arrowprops={"arrowstyle": "-", "color": GREY, "relpos": arrow_start},
    )


def log_map(lines: Sequence[str], errors: Sequence[int], *, title: str, source: str) -> Image:
    """A log from left to right, with a stroke for each line.

    `errors` are line numbers, counted from 1.
    """
    heights = [min(len(line) / _FULL_LINE_CHARACTERS, 1.0) for line in lines]
    with canvas(2.7) as figure:
        axes = figure.subplots()
        axes.bar(range(1, len(lines) + 1), heights, 1, color=PALE)
        axes.vlines(errors, 0, _ERROR_HEIGHT, color=RED, linewidth=2)
        if len(errors) > 0:
            _label_error(axes, "first", errors[0], len(lines), height=1.75)
            if errors[-1] != errors[0]:
                _label_error(axes, "last", errors[-1], len(lines), height=1.3)
        x_label = "line of the log (a grey stroke is as tall as its line is long)"
        axes.set(xlabel=x_label, yticks=[], ylim=(0, 2))
        axes.spines["left"].set_visible(False)
        alt = f"Of {len(lines)} lines, these are errors: {', '.join(map(str, errors))}"
        return finish(figure, title, source, alt)


def three_questions() -> Image:
    """The three questions to ask of any log, as a chart."""
    sentences = []
    with canvas(2.6) as figure:
        sheet = Sheet(figure, 23)
        for x, (question, how, why) in zip((0, 35, 70), _STEPS, strict=True):
            sheet.text(x + 15, 1.5, question, bold=True)
            sheet.box(x, 4.5, 30, 9, how)
            sheet.box(x, 14.5, 30, 8.5, why, LIGHT_GREEN)
            if x > 0:
                sheet.arrow((x - 5, 9), (x, 9))
            sentences += [question, how, why]
        alt = " ".join(sentences).replace("\n", " ")
        return finish(figure, "Three questions for any log", "illustration", alt)
