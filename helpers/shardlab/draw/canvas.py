"""The one style that all pictures share.

Colour never carries a meaning alone, and the background is opaque. So a picture can be read in
grey, and on a dark page.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import PIL.Image
from IPython.display import Image
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
RED = "#D55E00"
YELLOW = "#F0E442"

INK = "#222222"
GREY = "#666666"
PALE = "#E6E6E6"

COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, GREY)
HATCHES = ("", "////", "...", "\\\\\\\\", "xxx", "---", "ooo", "+++")  # one for each colour

WIDTH_INCHES = 8.4
DPI = 135
SHOWN_DPI = 90
SHOWN_WIDTH_PIXELS = round(WIDTH_INCHES * SHOWN_DPI)
_PALETTE_COLOURS = 200

# Options for matplotlib's `text` and `legend`.
CENTRED: dict[str, Any] = {"ha": "center", "va": "center"}
LEGEND_ABOVE: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 4,
    "borderaxespad": 0.1,
}

_STYLE: Any = {
    "font.family": "DejaVu Sans",
    "font.size": 10,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a prompt does not start a formula
    "hatch.linewidth": 0.6,
}


def text_on(colour: str) -> str:
    """The text colour that is readable on this background."""
    if colour in (BLUE, GREEN, RED, GREY):
        return "white"
    return INK


def number(value: float) -> str:
    """A whole number from 100 on, and three significant digits below that."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


@contextmanager
def canvas(height_inches: float) -> Iterator[Figure]:
    """An empty figure. The shared style applies inside the `with` block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained", dpi=DPI)


def _png_with_palette(figure: Figure) -> bytes:
    """Charts use few colours, and a palette makes the stored notebook a third of the size."""
    full_colour = io.BytesIO()
    figure.savefig(full_colour, format="png", dpi=DPI)
    picture = PIL.Image.open(full_colour).convert("RGB")
    picture = picture.quantize(
        _PALETTE_COLOURS, PIL.Image.Quantize.MAXCOVERAGE, dither=PIL.Image.Dither.NONE
    )
    png = io.BytesIO()
    picture.save(png, "png", optimize=True)
    return png.getvalue()


def finish(figure: Figure, title: str, source: str, alt: str) -> Image:
    """Add the title and the source to the figure, and turn it into an image."""
    figure.suptitle(title, x=0.008, ha="left", fontsize=11.5, fontweight="bold")
    figure.supxlabel(source, x=0.992, ha="right", fontsize=8.5, color=GREY, fontstyle="italic")
    png = _png_with_palette(figure)
    return Image(png, width=SHOWN_WIDTH_PIXELS, alt=f"{title}. {alt} ({source})")


def listed(values: Mapping[str, float]) -> str:
    """Named values, as the alt text gives them."""
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())
