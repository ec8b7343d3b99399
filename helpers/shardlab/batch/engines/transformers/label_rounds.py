"""Carrying out the labels' steps in a transformers model, for many rows at a time."""

from collections.abc import Callable, Iterator

from shardlab.batch.engines.transformers.logprobs import Reading
from shardlab.batch.engines.transformers.sampling import OVERFLOW, Row
from shardlab.batch.labels.labelling import Read, Steps, Write, advance
from shardlab.batch.request import Answer, Request

ROWS_IN_A_READ = 32  # of those that have finished thinking; a kill loses at most their thinking

Run = Callable[[list[Row]], Iterator[Answer]]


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
