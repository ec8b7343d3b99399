"""A label's Read in a transformers model: the probabilities of given tokens after a prompt."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import _decode, _generate
from ._labels import Branches, Logprobs, Path
from ._request import Answer, Request
from ._sampling import Row


class Reading(Row):
    """A row that generates nothing. All rows of one call have the same branches."""

    def __init__(self, row: int, prompt: list[int], branches: Branches) -> None:
        longest_path = max(map(len, branches))
        super().__init__(Request(row, "", {"max_tokens": longest_path + 1}), prompt, None, ())
        self.branches = branches
        self.logprobs: Logprobs = {}

    def answer(self) -> Answer:
        return {"row": self.request.row, "result": self.logprobs}


def _record(logits: torch.Tensor, rows: Sequence[Any], path: Path) -> None:
    tokens = rows[0].branches[path]
    chosen = logits.float().log_softmax(-1)[:, tokens].tolist()
    for row, logprobs in zip(rows, chosen, strict=True):
        for token, logprob in zip(tokens, logprobs, strict=True):
            row.logprobs[(*path, token)] = logprob


def _finished(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        row.finish_reason = "stop"
        yield row


@torch.inference_mode()  # type: ignore[untyped-decorator]
def with_our_cache(model: Any, rows: list[Any], budget: int) -> Iterator[Row]:
    """Read each prompt once, and then take one decode step for each branch.

    In sorted order, a path follows its own start. So its last token can overwrite the slot of
    another path's, and the slots before it are right.
    """
    waiting = deque(sorted(rows, key=lambda row: -len(row.prompt)))
    while waiting:
        groups = _decode.admit(model, waiting, [], budget)
        batch = [row for group in groups for row in group.rows]
        for path in sorted(rows[0].branches):
            for group in groups:
                positions = [[len(row.prompt) - 1 + len(path)] for row in group.rows]
                group.set_positions(torch.tensor(positions))
            tokens = torch.tensor([[(path or row.prompt)[-1]] for row in batch])
            _record(_decode.forward(model, groups, tokens).logits[:, -1], batch, path)
        groups.clear()  # frees the cache before the next one is made
        yield from _finished(batch)


def _follow(model: Any, rows: list[Any], path: Path) -> None:
    """Make `generate` write the path, and record the probabilities on the way."""
    starts = (path[:length] for length in range(len(path) + 1))

    def force_the_path(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        start = next(starts)
        _record(scores, rows, start)
        forced = torch.full_like(scores, -torch.inf)
        forced[:, path[len(start)] if start != path else 0] = 0
        return forced

    tokens, mask = _generate.padded_prompts(model, rows)
    model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=mask.to(model.device),
        max_new_tokens=len(path) + 1,
        logits_processor=[force_the_path],
    )


def with_generate(model: Any, rows: list[Any], budget: int) -> Iterator[Row]:
    """For any model. Each path that no other continues costs one reading of the prompts."""
    branches = rows[0].branches
    continued = {path[:-1] for path in branches if path}
    for batch in _generate.batches(rows, budget):
        for path in branches.keys() - continued:
            _follow(model, batch, path)
        yield from _finished(batch)
