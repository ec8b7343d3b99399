"""Pictures of padded batches."""

from collections.abc import Mapping, Sequence
from typing import Any

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab.draw.canvas import BLUE, CENTRED, GREY, INK, PALE, SKY, canvas, finish

_PADDING_GREY = "#CFCFCF"


def _token_cell(axes: Axes, x: int, y: int, token: str | None, outlined: bool) -> None:
    outline: dict[str, Any] = {}
    if outlined:
        outline = {"edgecolor": INK, "linewidth": 1.8}
    if token is None:
        axes.barh(y, 0.94, 0.82, x, color=PALE, **outline)
        axes.text(x + 0.47, y, "pad", size=9, color=GREY, style="italic", **CENTRED)
    else:
        axes.barh(y, 0.94, 0.82, x, color=SKY, **outline)
        axes.text(x + 0.47, y, token.strip(), size=9, **CENTRED)


def token_grid(panels: Mapping[str, Sequence[Sequence[str | None]]], *, title: str) -> Image:
    """Batches as rows of tokens. The last column is outlined: the model continues from it.

    Args:
        panels: For each panel, a batch's rows, all of one length. A token is its text, and padding
            is None.
        title: The heading above the picture.
    """
    descriptions = []
    with canvas(0.7 + sum(0.4 + 0.36 * len(rows) for rows in panels.values())) as figure:
        all_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
        for axes, (name, rows) in zip(all_axes, panels.items(), strict=True):
            width = len(rows[0])
            for y, row in enumerate(rows):
                for x, token in enumerate(row):
                    _token_cell(axes, x, y, token, outlined=x == width - 1)
                axes.text(width + 0.05, y, "→ next?", va="center", size=9)
            axes.set(title=name, xlim=(-0.05, width + 1), ylim=(len(rows) - 0.45, -0.55))
            axes.axis("off")
            last_tokens = [row[-1] or "padding" for row in rows]
            descriptions.append(f"{name}: rows end in {', '.join(last_tokens)}")
        return finish(figure, title, "this tokenizer's real output", "; ".join(descriptions))


def _batch_bars(axes: Axes, top: int, lengths: Sequence[int], in_legend: bool) -> None:
    rows = range(top, top + len(lengths))
    longest = max(lengths)
    padding = [longest - length for length in lengths]
    axes.barh(rows, longest, 0.85, color=_PADDING_GREY, label="padding" if in_legend else None)
    axes.barh(rows, lengths, 0.85, padding, color=BLUE, label="prompt" if in_legend else None)


def _padding_share(batches: Sequence[Sequence[int]]) -> float:
    real_tokens = sum(sum(lengths) for lengths in batches)
    all_tokens = sum(len(lengths) * max(lengths) for lengths in batches)
    return 1 - real_tokens / all_tokens


def padding_waste(panels: Mapping[str, Sequence[Sequence[int]]], *, title: str) -> Image:
    """How much of each batch is padding.

    Args:
        panels: For each panel, its batches. A batch is a list of its prompts' lengths in tokens:
            `{"sorted": [[5, 6], [40, 42]]}`.
        title: The heading above the picture.
    """
    panel_titles = []
    with canvas(3.7) as figure:
        all_axes = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
        for axes, (name, batches) in zip(all_axes, panels.items(), strict=True):
            top = 0
            for lengths in batches:
                is_first_batch = axes is all_axes[0] and top == 0
                _batch_bars(axes, top, lengths, in_legend=is_first_batch)
                top += len(lengths) + 1
            panel_title = f"{name}: {_padding_share(batches):.0%} padding"
            axes.set(title=panel_title, xlabel="tokens", yticks=[], ylim=(top - 1, -1))
            panel_titles.append(panel_title)
        all_axes[0].set_ylabel("prompts, in batches")
        figure.legend(loc="outside right center")
        return finish(figure, title, "counted from these prompts", "; ".join(panel_titles))
