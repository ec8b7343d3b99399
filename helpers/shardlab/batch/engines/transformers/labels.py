"""Carrying out the labels' steps in a transformers model, for many rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from shardlab.batch.engines.transformers import decode, generate
from shardlab.batch.engines.transformers.sampling import OVERFLOW, Row
from shardlab.batch.labels.labeller import Read, Steps, Write, advance
from shardlab.batch.labels.spellings import Path
from shardlab.batch.labels.tree import Logprobs, Walk
from shardlab.batch.request import Answer, Request

ROWS_IN_A_READ = 32  # of those that have finished thinking; a kill loses at most their thinking

Run = Callable[[list[Row]], Iterator[Answer]]


class Reading(Row):
    """A row that generates nothing. It reads the branches that it needs, in sorted order."""

    def __init__(self, row: int, read: Read) -> None:
        assert read.tree
        self._tree = read.tree
        self._branches = read.branches
        super().__init__(Request(row, "", {"max_tokens": read.tree.depth}), read.prompt, None, ())

    def restart(self) -> None:
        super().restart()
        self._walk = Walk(self._tree)
        self._logprobs: Logprobs = {}
        self._later_paths = iter(sorted(self._branches)[1:])
        self.path: Path = ()  # the branch to read next

    @property
    def wanted_tokens(self) -> list[int]:
        return self._branches[self.path]

    def record(self, logprobs: list[float]) -> None:
        """Take those of the wanted tokens, and go on to the next branch."""
        paths = [(*self.path, token) for token in self.wanted_tokens]
        found = dict(zip(paths, logprobs, strict=True))
        self._logprobs |= found
        self._walk.add(found)
        self.path = next(filter(self._walk.needs, self._later_paths), ())
        if not self.path:
            self.finish_reason = "stop"

    def answer(self) -> Answer:
        return {"row": self.request.row, "result": self._logprobs}


def _record(logits: torch.Tensor, rows: Sequence[Any]) -> None:
    """`logits` has a line for each row."""
    lines = [line for line, row in enumerate(rows) for _ in row.wanted_tokens]
    tokens = [token for row in rows for token in row.wanted_tokens]
    logprobs = iter(logits.float().log_softmax(-1)[lines, tokens].tolist())
    for row in rows:
        row.record(list(islice(logprobs, len(row.wanted_tokens))))


def _step(model: Any, groups: list[Any]) -> list[Row]:
    """Read one branch of each row. Returns the rows that have now finished."""
    rows = []
    for group in groups:
        positions = [[len(row.prompt) - 1 + len(row.path)] for row in group.rows]
        group.set_positions(torch.tensor(positions))
        rows += group.rows
    tokens = torch.tensor([[(row.path or row.prompt)[-1]] for row in rows])
    _record(decode.forward(model, groups, tokens).logits[:, -1], rows)
    return [row for row in rows if row.finish_reason]


def with_our_cache(model: Any, rows: list[Row], budget: int) -> Iterator[Row]:
    """Read each prompt once, and then take one decode step for each branch that the row needs.

    In sorted order, a path follows its own start. So its last token can overwrite the slot of
    another path's, and the slots before it are right.
    """
    yield from decode.decode(model, rows, budget, step=_step)


def _follow(model: Any, rows: list[Any]) -> None:
    """Make `generate` write each row's path, and record each branch that is next on the way."""
    written: list[Path] = [()] * len(rows)

    def force_the_paths(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        arrived = [line for line, row in enumerate(rows) if row.path == written[line]]
        _record(scores[arrived], [rows[line] for line in arrived])
        forced = torch.full_like(scores, -torch.inf)
        for line, row in enumerate(rows):
            token = row.path[len(written[line])] if _is_ahead(row, written[line]) else 0
            written[line] += (token,)
            forced[line, token] = 0
        return forced

    def are_at_their_ends(input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        pairs = zip(rows, written, strict=True)
        is_over = not any(row.path[: len(path)] == path for row, path in pairs)
        return torch.full((len(rows),), is_over, device=input_ids.device)

    tokens, mask = generate.padded_prompts(model, rows)
    model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=mask.to(model.device),
        max_new_tokens=rows[0].max_new_tokens,
        logits_processor=[force_the_paths],
        stopping_criteria=[are_at_their_ends],
    )


def _is_ahead(row: Reading, written: Path) -> bool:
    return len(row.path) > len(written) and row.path[: len(written)] == written


def with_generate(model: Any, rows: list[Row], budget: int) -> Iterator[Row]:
    """For any model. Each spelling that is read to its end costs one reading of the prompt."""
    for batch in generate.batches(rows, budget):
        while batch:
            _follow(model, batch)
            yield from (row for row in batch if row.finish_reason)
            batch = [row for row in batch if not row.finish_reason]


class Thinking(Row):
    def answer(self) -> Answer:
        if self.last_token == OVERFLOW:
            return super().answer()
        return {"row": self.request.row, "result": self.generated}


class Rounds:
    """`read` and `write` each run a list of rows. `thinking_row` makes a row for `write`."""

    def __init__(
        self, read: Run, write: Run, thinking_row: Callable[[Request, list[int]], Thinking]
    ) -> None:
        self._read = read
        self._write = write
        self._thinking_row = thinking_row
        self._steps: dict[int, Steps] = {}
        self._reads: dict[int, Read] = {}
        self._writes: list[Row] = []

    def _take(self, outcome: Answer) -> Iterator[Answer]:
        """Queue the row's next step, or yield its answer."""
        row = outcome["row"]
        step = outcome if "error" in outcome else advance(row, self._steps[row], outcome["result"])
        if isinstance(step, Read):
            self._reads[row] = step
        elif isinstance(step, Write):
            self._writes.append(self._thinking_row(Request(row, "", step.options), step.prompt))
        else:
            del self._steps[row]
            yield step

    def _do_reads(self) -> Iterator[Answer]:
        while self._reads:
            reads, self._reads = self._reads, {}
            rows: list[Row] = [Reading(row, read) for row, read in reads.items()]
            for outcome in self._read(rows):
                yield from self._take(outcome)

    def answers(self, steps: dict[int, Steps]) -> Iterator[Answer]:
        self._steps = dict(steps)
        for row in steps:
            yield from self._take({"row": row, "result": None})
        yield from self._do_reads()
        writes, self._writes = self._writes, []  # a row thinks only once
        for outcome in self._write(writes):
            yield from self._take(outcome)
            if len(self._reads) >= ROWS_IN_A_READ:
                yield from self._do_reads()
        yield from self._do_reads()
