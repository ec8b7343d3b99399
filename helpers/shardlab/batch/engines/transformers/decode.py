"""Continuous batching for transformers models, with a shared-prefix KV cache.

It differs from `generate` in four ways:

1. The tokens that all prompts begin with, such as a system prompt, are read once.
2. Rows of similar length form a group with a cache of its own, so there is little padding. All
   groups still share each decode step, so the weights are read once for all of them.
3. A finished row leaves at once, and waiting rows join when half of the cache is free.
4. The cache is written in place, and its KV heads are never copied out to the query heads.

The model is transformers' own. Only its attention function is replaced, by that in attention.py.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from shardlab.batch.engines.transformers.attention import Group
from shardlab.batch.engines.transformers.sampling import Row, choose

MAX_ROWS = 256
PREFILL_TOKENS = 2048  # in one pass, which bounds the working memory
PREFILL_WIDTH = 256  # tokens of each row in one pass, which bounds the mask
# This many tokens of padding take about as long as one more group does.
MAX_PADDING_ON_CPU = 48
MAX_PADDING_ON_GPU = 4096


def forward(model: Any, groups: list[Group], tokens: torch.Tensor) -> Any:
    positions = torch.cat([group.positions for group in groups]).to(model.device)
    return model(tokens.to(model.device), position_ids=positions, use_cache=False, groups=groups)


def _prefill(model: Any, group: Group, prompts: list[list[int]], start: int = 0) -> None:
    """Fill the cache from token `start` on. No token is chosen, so the output layer is left out."""
    width = max(map(len, prompts))
    tokens = torch.tensor([prompt + [0] * (width - len(prompt)) for prompt in prompts])
    step = max(1, min(PREFILL_WIDTH, PREFILL_TOKENS // len(prompts)))
    for first in range(start, width, step):
        end = min(width, first + step)
        group.set_positions(torch.arange(first, end).expand(len(prompts), -1))
        forward(model.base_model, [group], tokens[:, first:end])


def _shared_prefix(prompts: list[list[int]]) -> list[int]:
    if len(prompts) == 1:
        return []
    prefix = []
    for tokens in zip(*prompts, strict=False):
        if len(set(tokens)) > 1:
            break
        prefix.append(tokens[0])
    return prefix


def _tokens_to_prefill(group: Group) -> list[list[int]]:
    """Each prompt without its last token, which is the input of the first decode step."""
    return [row.prompt[:-1] for row in group.rows]


def _prefill_groups(model: Any, groups: list[Group]) -> None:
    """Read the shared prefix once, and then the rest of each group's prompts."""
    prompts = []
    for group in groups:
        prompts += _tokens_to_prefill(group)
    prefix = _shared_prefix(prompts)
    prefix_group = Group(groups[0].rows[:1], len(prefix))
    _prefill(model, prefix_group, [prefix])
    for group in groups:
        group.start_from(prefix_group)
        _prefill(model, group, _tokens_to_prefill(group), start=len(prefix))


def _take_group(waiting: deque[Row], free_tokens: int, free_rows: int, max_padding: int) -> Group:
    """Take the longest waiting row, and those after it that fit and need little padding."""
    longest = waiting.popleft()
    rows = [longest]
    slots = longest.max_length
    padding = 0
    while waiting and len(rows) < free_rows:
        padding += len(longest.prompt) - len(waiting[0].prompt)
        needed_slots = max(slots, waiting[0].max_length)
        if padding > max_padding or (len(rows) + 1) * needed_slots > free_tokens:
            break
        rows.append(waiting.popleft())
        slots = needed_slots
    return Group(rows, slots)


def _admit(model: Any, waiting: deque[Row], running: list[Group], budget: int) -> list[Group]:
    """Make and prefill groups from `waiting`, which is longest first, while the cache has space."""
    max_padding = MAX_PADDING_ON_CPU if model.device.type == "cpu" else MAX_PADDING_ON_GPU
    free_tokens = budget - sum(group.allocated_rows * group.slots for group in running)
    free_rows = MAX_ROWS - sum(len(group.rows) for group in running)
    if running and (free_tokens < budget // 2 or free_rows < MAX_ROWS // 2):
        return []
    admitted: list[Group] = []
    while waiting and free_rows:
        # A row that is longer than the whole budget runs when nothing else does.
        if waiting[0].max_length > free_tokens and (running or admitted):
            break
        group = _take_group(waiting, free_tokens, free_rows, max_padding)
        admitted.append(group)
        free_tokens -= len(group.rows) * group.slots
        free_rows -= len(group.rows)
    if admitted:
        _prefill_groups(model, admitted)
    return admitted


def _step(model: Any, groups: list[Group]) -> list[Row]:
    """Add one token to each row, in one forward pass. Returns the rows that have now finished."""
    rows = []
    for group in groups:
        group.set_positions(torch.tensor([[row.last_position] for row in group.rows]))
        rows += group.rows
    last_tokens = torch.tensor([[row.last_token] for row in rows])
    logits = forward(model, groups, last_tokens).logits[:, -1]
    for row, token in zip(rows, choose(logits, rows), strict=True):
        row.add(token)
    return [row for row in rows if row.finish_reason]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def decode(
    model: Any, rows: list[Row], budget: int, step: Callable[[Any, list[Group]], list[Row]] = _step
) -> Iterator[Row]:
    """Yield each row as it finishes.

    The cache holds at most `budget` tokens, or those of a single row if that row needs more.
    """
    waiting = deque(sorted(rows, key=lambda row: -len(row.prompt)))
    groups: list[Group] = []
    while waiting or groups:
        groups += _admit(model, waiting, groups, budget)
        yield from step(model, groups)
        for group in groups:
            group.drop_finished()
        groups = [group for group in groups if group.rows]
