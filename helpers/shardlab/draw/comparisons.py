"""Candidates for one task, compared by quality and by cost."""

from collections.abc import Mapping
from itertools import cycle

from IPython.display import Image

from shardlab.draw.canvas import COLOURS, GREY, PALE, canvas, finish, number

_MARKERS = "osD^vP"


def quality_and_cost(
    differences: Mapping[str, tuple[float, float, float]],
    gpu_hours: Mapping[str, float],
    *,
    margin: float,
    title: str,
    source: str,
) -> Image:
    """Each candidate's difference in accuracy from a reference, against its GPU-hours.

    Args:
        differences: For each candidate, the difference and the two ends of its interval, as
            fractions: `{"4-bit": (-0.02, -0.05, 0.01)}`.
        gpu_hours: The cost of each candidate.
        margin: The largest loss that is acceptable, as a fraction. The area below it is shaded.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
    """
    with canvas(3.6) as figure:
        axes = figure.subplots()
        described = []
        for name, colour, marker in zip(differences, cycle(COLOURS), cycle(_MARKERS)):
            middle, low, high = (100 * value for value in differences[name])
            bar = [[middle - low], [high - middle]]
            cost = gpu_hours[name]
            axes.errorbar(cost, middle, bar, fmt=marker, color=colour, capsize=4, label=name)
            points = f"{middle:+.1f} points ({low:+.1f} to {high:+.1f})"
            described.append(f"{name}: {points}, {number(cost)} GPU-hours")
        axes.axhline(-100 * margin, color=GREY, linestyle="--", linewidth=1, label="−margin")
        bottom, top = axes.get_ylim()
        axes.axhspan(bottom, -100 * margin, color=PALE, zorder=0)
        axes.set(xlabel="GPU-hours", ylabel="accuracy − the reference's, in points")
        axes.set(xlim=(0, 1.1 * max(gpu_hours.values())), ylim=(bottom, top))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return finish(figure, title, source, "; ".join(described))
