"""Bars that are made of parts, against a limit."""

from collections.abc import Mapping
from itertools import cycle

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import (
    CENTRED,
    COLOURS,
    HATCHES,
    INK,
    LEGEND_ABOVE,
    RED,
    canvas,
    finish,
    listed,
    number,
    text_on,
)

_NARROWEST_LABELLED_PART = 0.045  # as a share of the widest row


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
            descriptions.append(f"{row}: {listed(parts)}, of {number(limits[row])} {unit}")
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set(xlabel=unit, xlim=(0, widest * 1.18), ylim=(len(rows) - 0.45, -0.55))
        axes.legend(fontsize=9, handleheight=1.3, **LEGEND_ABOVE)
        return finish(figure, title, source, "; ".join(descriptions))
