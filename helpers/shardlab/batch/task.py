"""A file with its options: which rows a run covers, and what is still to do for each."""

import enum
import errno
import functools
import heapq
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice, starmap
from pathlib import Path

from shardlab import InputError, ShardlabError
from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.progress import earlier_releases, run_identity
from shardlab.batch.progress.folder import Progress
from shardlab.batch.progress.run_identity import Identity
from shardlab.batch.progress.saved_answers import Answers, State
from shardlab.batch.read import columns, input_file
from shardlab.batch.read.input_file import Input
from shardlab.batch.read.prompts import Prompts
from shardlab.batch.read.rows import Rows
from shardlab.batch.request import Record
from shardlab.batch.write import output_file

Wanted = Callable[[int, int | None], bool]  # is given a row's position, and its number

_LEAST_THINKING_TOKENS = 1024
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ToDo(enum.Enum):
    """In the order of work. Rows that keep failing must not hold up the others."""

    UNTRIED = enum.auto()
    CUT_SHORT = enum.auto()  # under a lower limit of tokens than today's
    FAILED = enum.auto()


class Task:
    """A row that asks something has the number that it had in the folder's first run.

    So a value that is later typed into a blank row moves no answer.
    """

    def __init__(self, source: Input, output: Path, options: Options, notify: Notify) -> None:
        self.source = source
        self.options = options
        self.progress = Progress(output)
        self.prompts = Prompts(source, options, notify)
        self.rows = Rows(source, self.prompts, options.max_new_tokens)
        self.samples = options.samples or 1
        self.shard, self.shards = options.part()
        self.shard_name = f"{self.shard}-of-{self.shards}"
        self.limited_rows = len(self.rows.asks)  # blank ones included
        if options.limit:
            self.limited_rows = source.rows_within(options.limit)

        earlier = self.earlier()
        self._empty_rows = _as_text(self.rows.empty_numbers)
        self._pilot_seed = "pilot"
        if earlier.get("prompts") == self.rows.digest:
            self._empty_rows = earlier.get("empty_rows", "")
            self._pilot_seed = earlier.get("input", self._pilot_seed)
        self._empty_numbers = frozenset(map(int, self._empty_rows.split()))
        if options.labels:  # the shell may have removed quotes
            notify(f"The {len(options.labels)} labels are: {columns.listed(options.labels)}")
        if options.thinking == "on" and options.max_new_tokens < _LEAST_THINKING_TOKENS:
            notify(
                f"Thinking counts towards --max-new-tokens, which is {options.max_new_tokens}. "
                "Reasoning models often need thousands."
            )

    # The run that the folder holds

    @functools.cached_property
    def recognised(self) -> earlier_releases.Recognised | None:
        """For a folder of an earlier release that belongs to this file."""
        stored = self.progress.identity()
        if not stored or "prompts" in stored:
            return None
        return earlier_releases.recognise(
            stored, self.source, self.options, self.prompts, self.rows
        )

    def earlier(self) -> Identity:
        """The folder's run.json as it is now, in today's form if its prompts are ours."""
        stored = self.progress.identity()
        if "prompts" in stored or not self.recognised or self.recognised.misreading:
            return stored
        empty_rows = _as_text(self.recognised.empty_numbers)
        return stored | {"prompts": self.rows.digest, "empty_rows": empty_rows}

    def identity(self, of_engine: Identity) -> Identity:
        options = self.options
        added = {
            "thinking": options.thinking,
            "choices": options.labels,
            "label_spellings": options.labels and "usual",
            "samples": options.samples,
            "empty_rows": self._empty_rows,
        }
        given = {name: value for name, value in added.items() if value}
        of_rows = {"prompts": self.rows.digest}
        return run_identity.as_stored(
            of_rows | of_engine | options.of_prompts | options.sampling() | given
        )

    def begun(self) -> Identity:
        """The folder's run, if an engine has worked on it and this run would continue it.

        Whatever the options leave open, such as the engine or the revision, is taken from it.
        """
        earlier = self.earlier()
        if self.options.overwrite and self.progress.has_had_an_output():
            return {}
        if not (self.options.shard or self.progress.has_answer_files()):
            return {}
        differing = run_identity.differing(earlier, self.identity({}))
        return earlier if set(differing) <= {"max_tokens", *run_identity.OF_THE_ENGINE} else {}

    # The rows

    def _asking_rows(self, positions: int | None = None) -> Iterator[int]:
        """The numbers of the rows that ask something, among so many of the first rows."""
        free = (number for number in count() if number not in self._empty_numbers)
        return islice(free, self.rows.asks.count(True, 0, positions))

    def row_numbers(self) -> Iterator[int | None]:
        """For each row of the file, its number, or None if it has nothing to ask."""
        numbers = self._asking_rows()
        return (next(numbers) if asks else None for asks in self.rows.asks)

    def numbered(self) -> Iterator[tuple[int | None, bytes]]:
        """Each row's number or None, and its JSON."""
        for row, (_, line) in zip(self.row_numbers(), self.source.with_blank_rows(), strict=True):
            yield row, line

    @functools.cached_property
    def _pilot_rows(self) -> frozenset[int]:
        """The same for any prompt and any other columns. A larger pilot includes a smaller one."""
        chance = random.Random(self._pilot_seed)
        end = max(self._asking_rows(self.limited_rows), default=-1) + 1
        draws = ((chance.random(), row) for row in range(end))
        candidates = (draw for draw in draws if draw[1] not in self._empty_numbers)
        return frozenset(row for _, row in heapq.nsmallest(self.options.pilot or 0, candidates))

    def covers(self, position: int, row: int | None) -> bool:
        """Whether --limit and --pilot leave this row in the run."""
        if self.options.pilot:
            return row in self._pilot_rows
        return position < self.limited_rows

    def is_ours(self, position: int, row: int | None) -> bool:
        """Whether this shard is responsible for the row."""
        return self.covers(position, row) and (row or 0) % self.shards == self.shard

    def covered_rows(self) -> Iterator[int]:
        if self.options.pilot:
            return iter(sorted(self._pilot_rows))
        return self._asking_rows(self.limited_rows)

    def output_rows(self, wanted: Wanted) -> int:
        """How many rows an output with the wanted rows has. Each sample is one."""
        return self.samples * sum(starmap(wanted, enumerate(self.row_numbers())))

    def numbers(self, row: int) -> range:
        return range(row * self.samples, (row + 1) * self.samples)

    def our_numbers(self) -> Iterator[int]:
        for row in self.covered_rows():
            if row % self.shards == self.shard:
                yield from self.numbers(row)

    # The work

    def to_do(self, saved: Answers, number: int) -> ToDo | None:
        entry = saved.entry(number)
        if entry.state == State.UNTRIED:
            return ToDo.UNTRIED
        if entry.state == State.FAILED:
            return ToDo.FAILED
        is_cut_short = entry.state in (State.CUT_SHORT, State.OUT_OF_TOKENS)
        if is_cut_short and entry.max_tokens < self.options.max_new_tokens:
            return ToDo.CUT_SHORT
        return None

    def count_to_do(self, saved: Answers) -> Counter[ToDo | None]:
        return Counter(self.to_do(saved, number) for number in self.our_numbers())

    def records(self, saved: Answers, kind: ToDo) -> Iterator[tuple[int, Record]]:
        """This shard's numbers with work of this kind, each with its row of the input."""
        for position, (row, line) in enumerate(islice(self.numbered(), self.limited_rows)):
            if row is not None and self.is_ours(position, row):
                for number in self.numbers(row):
                    if self.to_do(saved, number) == kind:
                        yield number, json.loads(line)

    def is_tried(self, saved: Answers, row: int) -> bool:
        return all(saved.entry(number).state for number in self.numbers(row))

    def all_are_tried(self, saved: Answers, whole_file: bool = False) -> bool:
        rows = self._asking_rows() if whole_file else self.covered_rows()
        return all(self.is_tried(saved, row) for row in rows)


def _as_text(numbers: list[int]) -> str:
    """A list would take a line of run.json for each number."""
    return " ".join(map(str, numbers))


def _check_room(task: Task) -> None:
    """Refuse, before any work, an output whose format cannot hold the input's rows."""
    rows = enumerate(task.numbered())
    lines = (line for position, (row, line) in rows if task.covers(position, row))
    output_file.check_rows(task.progress.output, task.output_rows(task.covers))
    output_file.check_cells(task.progress.output, lines)


@contextmanager
def open_task(path: Path, output: Path, options: Options, notify: Notify) -> Iterator[Task]:
    """The task, with its input read. A fault of the disk within it becomes a message."""
    try:
        output_file.check(output, path)
        if not options.overwrite:
            Progress(output).check_output()
        with input_file.read(path, options, notify) as source:
            task = Task(source, output, options, notify)
            _check_room(task)
            yield task
    except OSError as error:
        if error.errno in _NO_SPACE_ERRORS:
            raise ShardlabError(
                f"No room to write, beside {output} or in TMPDIR ({error.strerror}). "
                "The answers so far are kept: make room, and run the same command."
            ) from error
        if error.filename is None:
            raise
        raise InputError(
            f"Cannot use {error.filename}: {error.strerror}. Choose a place you can write to."
        ) from error
