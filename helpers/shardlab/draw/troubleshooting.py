"""Pictures for finding a fault: where a log's errors lie, and which questions to ask."""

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

    Args:
        lines: All lines of the log.
        errors: The numbers of the lines that are errors, counted from 1 and in rising order.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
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


def decision_chart() -> Image:
    """What to try when generation is slow."""
    steps = (
        (
            "Is any module on cpu or disk\nin the device map?",
            "Make it fit first: fewer bits\nor more GPUs (lesson 02)",
        ),
        (
            "Is most of the latency\nthe time to first token?",
            "That is prefill. Check the dtype. Then use\n"
            "shorter prompts, or prefix caching (lesson 05)",
        ),
        (
            "Is each step many times the floor?",
            "Check use_cache, dtype and cuDNN. If all are\n"
            "right, Python is the limit: use vLLM (lesson 05)",
        ),
        (
            "Do you have many prompts?",
            "Batch them (lesson 03), use vLLM, and run\nreplicas if the model fits more than once",
        ),
    )
    last = (
        "One answer must come sooner, so each GPU must read fewer bytes. In vLLM, use\n"
        "an AWQ, GPTQ or FP8 checkpoint (lesson 02), or tensor parallelism (lesson 06)."
    )
    sentences = []
    with canvas(4.7) as figure:
        sheet = Sheet(figure, 52)
        for index, (question, answer) in enumerate(steps):
            y = index * 11.2
            sheet.box(0, y, 40, 7.2, question)
            sheet.box(52, y, 48, 7.2, answer, LIGHT_GREEN)
            sheet.arrow((40, y + 3.6), (52, y + 3.6))
            sheet.text(46, y + 2, "yes")
            sheet.arrow((20, y + 7.2), (20, y + 11.2))
            sheet.text(22.8, y + 9.2, "no")
            sentences.append(f"{question} If so: {answer}.")
        sheet.box(0, 44.8, 100, 7.2, last, LIGHT_GREEN)
        sentences.append(last)
        alt = " ".join(sentences).replace("\n", " ")
        return finish(figure, "It is slow. What now?", "decision chart", alt)
