"""The lessons' pictures.

Each function takes data, and returns an image that has alt text and names the data's source.
`bars` and `lines`, which suit any data, are here. The others are in a file for each subject.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import (
    COLOURS,
    GREY,
    INK,
    LEGEND_ABOVE,
    canvas,
    finish,
    listed,
    number,
)
from shardlab.draw.cluster_diagrams import (
    cluster_map,
    container_view,
    first_day,
    job_anatomy,
    tunnel_routes,
)
from shardlab.draw.comparisons import quality_and_cost
from shardlab.draw.experts import expert_choices
from shardlab.draw.kv_cache import growing_cache, paged_cache
from shardlab.draw.memory import device_map, memory_plan, quantized_weights
from shardlab.draw.model_parts import transformer
from shardlab.draw.padding import padding_waste, token_grid
from shardlab.draw.parallelism import replica_layouts, split_layer
from shardlab.draw.sliders import explorer
from shardlab.draw.stacked_bars import stacked
from shardlab.draw.timelines import timeline
from shardlab.draw.troubleshooting import decision_chart, log_map, three_questions

__all__ = [
    "bars",
    "cluster_map",
    "container_view",
    "decision_chart",
    "device_map",
    "expert_choices",
    "explorer",
    "first_day",
    "growing_cache",
    "job_anatomy",
    "lines",
    "log_map",
    "memory_plan",
    "padding_waste",
    "paged_cache",
    "quality_and_cost",
    "quantized_weights",
    "replica_layouts",
    "split_layer",
    "stacked",
    "three_questions",
    "timeline",
    "token_grid",
    "transformer",
    "tunnel_routes",
]

_LINE_STYLES = ("-o", "--s", ":^", "-.d")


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
        alt = "; ".join(f"{unit}: {listed(values)}" for unit, values in panels.items())
        return finish(figure, title, source, alt)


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
