"""Bar and line charts for any data."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import (
    CENTRED,
    COLOURS,
    GREY,
    HATCHES,
    INK,
    LEGEND_ABOVE,
    RED,
    canvas,
    finish,
    number,
    text_on,
)

_LINE_STYLES = ("-o", "--s", ":^", "-.d")
_NARROWEST_LABELLED_PART = 0.045  # as a share of the widest row


def _listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())


def _labelled_bars(axes: Axes, values: Mapping[str, float], colour: str) -> None:
    drawn = axes.barh(list(values), list(values.values()), color=colour, height=0.62)
    labels = [number(value) for value in values.values()]
    background = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    axes.bar_label(drawn, labels, padding=4, bbox=background)


def _vertical_marks(axes: Axes, marks: Mapping[str, float]) -> None:
    for name, value in marks.items():
        axes.axvline(value, color=INK, linestyle="--", gapcolor="white", linewidth=1.2)
        axes.text(value, 1.01, name, transform=axes.get_xaxis_transform(), ha="center", va="bottom")


def bars(
    panels: Mapping[str, Mapping[str, float]],
    *,
    title: str,
    source: str,
    marks: Mapping[str, float] | None = None,
) -> Image:
    """Horizontal bars, with one panel for each unit.

    Args:
        panels: For each unit, the value of each bar: `{"GiB": {"int8": 66, "nf4": 37}}`.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
        marks: Named limits, drawn as lines across the bars of every panel. By default, none.
    """
    row_count = max(len(values) for values in panels.values())
    height_inches = 1.25 + 0.36 * row_count
    if marks:
        height_inches += 0.2
    with canvas(height_inches) as figure:
        all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (unit, values), colour in zip(all_axes, panels.items(), cycle(COLOURS)):
            _labelled_bars(axes, values, colour)
            _vertical_marks(axes, marks or {})
            axes.set(xlabel=unit, ylim=(row_count - 0.4, -0.6))
            axes.margins(x=0.08 * len(panels) + 0.03)
            axes.locator_params(axis="x", nbins=9 // len(panels))
        alt = "; ".join(f"{unit}: {_listed(values)}" for unit, values in panels.items())
        return finish(figure, title, source, alt)


def _stacked_row(
    axes: Axes, y: int, parts: Mapping[str, float], limit: float, widest: float
) -> None:
    in_legend = y == 0
    used = 0.0
    for (name, value), colour, hatch in zip(parts.items(), cycle(COLOURS), cycle(HATCHES)):
        label = name if in_legend else None
        axes.barh(y, value, 0.55, used, label=label, color=colour, edgecolor="white", hatch=hatch)
        if value > _NARROWEST_LABELLED_PART * widest:
            middle = used + value / 2
            background = {"facecolor": colour, "edgecolor": "none", "pad": 0.8}
            axes.text(middle, y, number(value), color=text_on(colour), bbox=background, **CENTRED)
        used += value

    label = "available" if in_legend else None
    axes.plot([limit, limit], [y - 0.4, y + 0.4], color=INK, lw=2.2, label=label)

    if used <= limit:
        verdict = f"{number(limit - used)} spare"
        verdict_colour = INK
    else:
        verdict = f"{number(used - limit)} short"
        verdict_colour = RED
    axes.text(widest * 1.02, y, verdict, va="center", color=verdict_colour, weight="bold")


def stacked(
    rows: Mapping[str, Mapping[str, float]],
    *,
    limits: Mapping[str, float],
    unit: str,
    title: str,
    source: str,
) -> Image:
    """Each row's parts end to end, with a mark at the row's limit.

    Args:
        rows: For each row, the size of each part: `{"L4": {"weights": 15, "cache": 4}}`. All rows
            have the same parts, in the same order.
        limits: For each row, how much is available.
        unit: The unit of the parts and the limits, such as "GiB".
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
    """
    totals = [sum(parts.values()) for parts in rows.values()]
    widest = max(*limits.values(), *totals)
    descriptions = []
    with canvas(1.75 + 0.5 * len(rows)) as figure:
        axes = figure.subplots()
        for y, (row, parts) in enumerate(rows.items()):
            _stacked_row(axes, y, parts, limits[row], widest)
            descriptions.append(f"{row}: {_listed(parts)}, of {number(limits[row])} {unit}")
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set(xlabel=unit, xlim=(0, widest * 1.18), ylim=(len(rows) - 0.45, -0.55))
        axes.legend(fontsize=9, handleheight=1.3, **LEGEND_ABOVE)
        return finish(figure, title, source, "; ".join(descriptions))


def _point_labels(axes: Axes, labels: Sequence[str], points: Mapping[float, float]) -> None:
    for label, point in zip(labels, points.items(), strict=False):
        axes.annotate(
            label, point, xytext=(-3, 7), textcoords="offset points", ha="right", fontsize=9
        )


def _horizontal_marks(axes: Axes, marks: Mapping[str, float]) -> None:
    for name, value in marks.items():
        axes.axhline(value, color=GREY, linestyle="--", linewidth=1)
        transform = axes.get_yaxis_transform()
        axes.text(0.99, value, name, transform=transform, ha="right", va="bottom", color=GREY)


def _first_and_last_values(series: Mapping[str, Mapping[float, float]]) -> str:
    descriptions = []
    for name, points in series.items():
        values = list(points.values())
        if values:
            descriptions.append(f"{name} goes from {number(values[0])} to {number(values[-1])}")
    return "; ".join(descriptions)


def lines(
    series: Mapping[str, Mapping[float, float]],
    *,
    x: str,
    y: str,
    title: str,
    source: str,
    labels: Sequence[str] = (),
    marks: Mapping[str, float] | None = None,
    steps: bool = False,
) -> Image:
    """A line chart, whose vertical axis starts at 0.

    Args:
        series: For each line, its points as `{x: y}`: `{"batched": {1: 20, 8: 130}}`.
        x: The label of the horizontal axis.
        y: The label of the vertical axis.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
        labels: Names for the points of the first line, in their order. By default, none.
        marks: Named limits, drawn as horizontal lines. By default, none.
        steps: Whether each value holds until the next. By default, straight lines join the points.
    """
    options: dict[str, Any] = {"markersize": 4.5}
    if steps:
        options = {"drawstyle": "steps-post", "markersize": 0, "linewidth": 2}
    with canvas(3.4) as figure:
        axes = figure.subplots()
        all_x: list[float] = []
        for (name, points), colour, style in zip(
            series.items(), cycle(COLOURS), cycle(_LINE_STYLES)
        ):
            axes.plot(
                list(points), list(points.values()), style, color=colour, label=name, **options
            )
            all_x.extend(points)
        first_line = next(iter(series.values()))
        _point_labels(axes, labels, first_line)
        _horizontal_marks(axes, marks or {})
        axes.margins(x=0.12 if labels else 0.04, y=0.15)
        axes.set(xlabel=x, ylabel=y, ylim=(0, None))
        if all(isinstance(value, int) for value in all_x):
            axes.locator_params(axis="x", integer=True)
        if len(series) > 1:
            axes.legend(**LEGEND_ABOVE)
        return finish(figure, title, source, f"{y} against {x}: {_first_and_last_values(series)}")
