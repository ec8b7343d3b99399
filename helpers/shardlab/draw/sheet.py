"""A surface for diagrams made of boxes, text and arrows."""

from typing import Literal

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from shardlab.draw.canvas import CENTRED, GREY, INK

LIGHT_BLUE = "#CFE6F5"
LIGHT_ORANGE = "#FBE3B5"
LIGHT_GREEN = "#C8EBDD"
LIGHT_GREY = "#F0F0F0"

Point = tuple[float, float]


class Sheet:
    """Coordinates run from 0 to 100 across, and at the same scale downwards."""

    def __init__(self, figure: Figure, height: float) -> None:
        self.axes = figure.subplots()
        self.axes.set(xlim=(-0.5, 100.5), ylim=(height + 0.5, -0.5))
        self.axes.axis("off")

    def text(self, x: float, y: float, label: str, colour: str = INK, bold: bool = False) -> None:
        weight: Literal["bold", "normal"] = "bold" if bold else "normal"
        self.axes.text(x, y, label, size=9, color=colour, weight=weight, **CENTRED)

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        label: str = "",
        fill: str = LIGHT_BLUE,
    ) -> None:
        rectangle = Rectangle((x, y), width, height, facecolor=fill, edgecolor=GREY, linewidth=0.8)
        self.axes.add_patch(rectangle)
        self.text(x + width / 2, y + height / 2, label)

    def arrow(self, start: Point, end: Point, both: bool = False) -> None:
        heads = "<|-|>" if both else "-|>"
        style = {"arrowstyle": heads, "color": INK, "shrinkA": 0, "shrinkB": 0}
        self.axes.annotate("", end, start, arrowprops=style)
