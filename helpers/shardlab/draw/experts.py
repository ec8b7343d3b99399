"""A picture of a router's choices."""

from collections.abc import Sequence

from IPython.display import Image

from shardlab.draw.canvas import BLUE, PALE, canvas, finish

_FULL_WEIGHT_AREA = 420  # in square points


def expert_choices(
    tokens: Sequence[str], shares: Sequence[Sequence[float]], *, title: str, source: str
) -> Image:
    """The experts that a router chose for each token, as dots.

    Args:
        tokens: The tokens, as text. Each gets a row.
        shares: For each token, every expert's routing weight, from 0 to 1. An expert with 0
            was not chosen.
        title: The heading above the picture.
        source: Where the data came from, such as "measured here" or "calculated".
    """
    experts = range(len(shares[0]))
    descriptions = []
    with canvas(1.4 + 0.25 * len(tokens)) as figure:
        axes = figure.subplots()
        for y, (token, row) in enumerate(zip(tokens, shares, strict=True)):
            areas = [_FULL_WEIGHT_AREA * weight for weight in row]
            axes.scatter(experts, [y] * len(row), areas, color=BLUE, linewidths=0)
            visited = ", ".join(str(expert) for expert in experts if row[expert])
            descriptions.append(f"{token.strip()} visits {visited}")
        axes.set_yticks(range(len(tokens)), [token.strip() for token in tokens])
        axes.set_xticks(experts)
        axes.tick_params(axis="x", labelsize=9)
        axes.grid(color=PALE)
        axes.set(
            xlabel="expert (a larger dot is a larger routing weight)",
            xlim=(-0.7, len(experts) - 0.3),
            ylim=(len(tokens) - 0.4, -0.6),
            axisbelow=True,
        )
        return finish(figure, title, source, "; ".join(descriptions))
