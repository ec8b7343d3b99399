"""Pictures of the KV cache: how it grows, and how vLLM gives it out in blocks."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from IPython.display import Image
from matplotlib.axes import Axes

from shardlab import InputError
from shardlab.draw.canvas import COLOURS, INK, PALE, canvas, finish
from shardlab.draw.sheet import LIGHT_BLUE, LIGHT_GREY, LIGHT_ORANGE, Sheet


def growing_cache(prompt: Sequence[str], answer: Sequence[str]) -> Image:
    """The tokens in the KV cache after each pass through the model.

    Args:
        prompt: The prompt's tokens, as text.
        answer: The answer's tokens, one for each pass. All but the last enter the cache.
    """
    if not (prompt and answer):
        raise InputError("The picture needs at least one token in `prompt`, and one in `answer`.")
    tokens = [*prompt, *answer]
    width = 70 / (len(tokens) - 1)
    with canvas(1.2 + 0.62 * len(answer)) as figure:
        sheet = Sheet(figure, 7.5 * len(answer) + 4)
        sheet.text(
            45, 1, "in the cache: a key and a value for each token, in every layer", bold=True
        )
        sheet.text(93, 1, "writes", bold=True)
        for step, written in enumerate(answer):
            top = 4 + 7.5 * step
            sheet.text(4, top + 3, f"pass {step + 1}")
            cached = tokens[: len(prompt) + step]
            for index, token in enumerate(cached):
                is_new = step == 0 or index == len(cached) - 1
                label = f"{token}\n{'computed' if is_new else 'kept'}"
                sheet.box(
                    10 + width * index, top, width, 6, label, LIGHT_ORANGE if is_new else LIGHT_BLUE
                )
            sheet.arrow((11 + width * len(cached), top + 3), (86, top + 3))
            sheet.box(86, top, 14, 6, written, LIGHT_GREY)
        alt = (
            f"The first pass computes keys and values for the {len(prompt)} tokens of the prompt. "
            "Each later pass keeps those, and adds one token"
        )
        return finish(figure, "The KV cache grows by one token in each pass", "illustration", alt)


class _Block(NamedTuple):
    owner: str  # empty for a free block
    filled: float  # from 0 to 1


def _cache_strip(
    axes: Axes, title: str, blocks: Sequence[_Block], colours: Mapping[str, str]
) -> None:
    for x, block in enumerate(blocks):
        colour = colours.get(block.owner, PALE)
        if block.owner:
            axes.bar(x, 1, 0.9, color="white", edgecolor=colour)
            axes.text(x, -0.08, block.owner, ha="center", va="top", size=8, color=INK)
        else:
            axes.bar(x, 1, 0.9, color=PALE, edgecolor=colour)
            axes.text(x, -0.08, "free", ha="center", va="top", size=7, color=INK)
        axes.bar(x, block.filled, 0.9, color=colour)
    axes.set(title=title, xlim=(-0.6, len(blocks) - 0.4), ylim=(-0.45, 1.05))
    axes.axis("off")


def paged_cache(lengths: Mapping[str, int], *, max_tokens: int, block_tokens: int) -> Image:
    """The same conversations in a cache that reserves room, and in one that gives out blocks.

    Args:
        lengths: For each conversation, how many tokens it has now. Its name labels its blocks, so
            one letter is best.
        max_tokens: How many tokens the first cache reserves for each conversation.
        block_tokens: How many tokens one block holds.
    """
    if block_tokens < 1:
        raise InputError("block_tokens must be at least 1.")
    longest = max(lengths.values(), default=0)
    if longest > max_tokens:
        raise InputError(f"A conversation has {longest} tokens. Raise max_tokens to that, or more.")
    blocks_each = math.ceil(max_tokens / block_tokens)

    def block_of(name: str, index: int) -> _Block:
        remaining_blocks = max(0, lengths[name] / block_tokens - index)
        return _Block(name, filled=min(1, remaining_blocks))

    reserved = []
    for name in lengths:
        for index in range(blocks_each):
            reserved.append(block_of(name, index))

    paged = []
    for index in range(blocks_each):
        for name in lengths:
            block = block_of(name, index)
            if block.filled > 0:
                paged.append(block)
    free_count = len(reserved) - len(paged)
    paged += [_Block("", 0.0)] * free_count

    reserved_title = "Reserved for the longest answer: no block is free"
    paged_title = f"Paged: {free_count} of {len(reserved)} blocks are free (grey)"
    colours = dict(zip(lengths, cycle(COLOURS)))
    with canvas(2.8) as figure:
        upper, lower = figure.subplots(2)
        _cache_strip(upper, reserved_title, reserved, colours)
        _cache_strip(lower, paged_title, paged, colours)
        title = f"One cache, in blocks of {block_tokens} tokens"
        return finish(figure, title, "illustration", f"{reserved_title}. {paged_title}")
