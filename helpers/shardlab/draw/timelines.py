"""A chart of which GPU or process works at which time."""

from collections.abc import Mapping, Sequence
from itertools import cycle, groupby
from typing import NamedTuple

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import CENTRED, COLOURS, PALE, canvas, finish, number, text_on

Span = tuple[str, float, float, str]  # row, start, end, label

_BUSY_COLOURS = COLOURS[:6]  # in a grey print, the other colours would look like idle time
_CHARACTER_WIDTH = 0.013  # of a label, as a share of the time axis


class _Span(NamedTuple):
    row: str
    start: float
    end: float
    label: str


def _row_names(spans: Sequence[_Span]) -> list[str]:
    return list(dict.fromkeys(span.row for span in spans))


def _label_colours(spans: Sequence[_Span]) -> dict[str, str]:
    labels = dict.fromkeys(span.label for span in spans)
    return dict(zip(labels, cycle(_BUSY_COLOURS)))


def _is_idle(row: Sequence[_Span], start: float, end: float) -> bool:
    return not any(span.start < end and span.end > start for span in row)


def _label_row(
    axes: Axes, y: int, row: Sequence[_Span], colours: Mapping[str, str], axis_end: float
) -> None:
    """Write each label inside its spans, or in the idle time beside them if they are too narrow."""
    for label, group in groupby(sorted(row), key=lambda span: span.label):
        neighbours = list(group)
        label_width = _CHARACTER_WIDTH * axis_end * len(label)
        wide_spans = [span for span in neighbours if span.end - span.start > label_width]
        for span in wide_spans:
            middle = (span.start + span.end) / 2
            axes.text(middle, y, label, size=8, color=text_on(colours[label]), **CENTRED)
        if wide_spans:
            continue

        after = neighbours[-1].end
        before = neighbours[0].start - label_width
        for left in (after, before):
            is_on_axis = 0 <= left <= axis_end - label_width
            right = left + 0.99 * label_width  # a little less, so that it may touch the next span
            if is_on_axis and _is_idle(row, left, right):
                axes.text(left + label_width / 2, y, label, size=8, **CENTRED)
                break


def _draw_panel(
    axes: Axes, name: str, spans: Sequence[_Span], colours: Mapping[str, str], axis_end: float
) -> str:
    """Draw one panel, and return its title."""
    rows = _row_names(spans)
    done_at = max(span.end for span in spans)
    axes.barh(range(len(rows)), done_at, 0.8, color=PALE)
    for span in spans:
        y = rows.index(span.row)
        length = span.end - span.start
        axes.barh(y, length, 0.8, span.start, color=colours[span.label], edgecolor="white", lw=0.5)
    for y, row in enumerate(rows):
        spans_in_row = [span for span in spans if span.row == row]
        _label_row(axes, y, spans_in_row, colours, axis_end)

    busy_time = sum(span.end - span.start for span in spans)
    busy_share = busy_time / (done_at * len(rows))
    title = f"{name}: busy {busy_share:.0%} of the time, done at {number(done_at)}"
    axes.set_yticks(range(len(rows)), rows, size=8.5)
    axes.set(title=title, xlim=(0, axis_end), ylim=(len(rows) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    return title


def timeline(panels: Mapping[str, Sequence[Span]], *, x: str, title: str, source: str) -> Image:
    """Which GPU or process works at which time. Grey is idle time.

    Args:
        panels: For each panel, its spans of work. A span is (row, start, end, label), such as
            `("GPU 0", 0, 4, "A")`. Spans with equal labels share a colour.
        x: The label of the time axis, with its unit.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
    """
    spans_by_panel = {}
    all_spans = []
    for name, panel in panels.items():
        spans_by_panel[name] = [_Span(*span) for span in panel]
        all_spans += spans_by_panel[name]
    colours = _label_colours(all_spans)
    axis_end = max(span.end for span in all_spans)
    row_counts = [len(_row_names(spans)) for spans in spans_by_panel.values()]

    panel_titles = []
    with canvas(1.0 + sum(0.38 + 0.23 * count for count in row_counts)) as figure:
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=row_counts)
        all_axes = grid[:, 0]
        for axes, (name, spans) in zip(all_axes, spans_by_panel.items(), strict=True):
            panel_titles.append(_draw_panel(axes, name, spans, colours, axis_end))
        all_axes[-1].set_xlabel(x)
        return finish(figure, title, source, "; ".join(panel_titles))
