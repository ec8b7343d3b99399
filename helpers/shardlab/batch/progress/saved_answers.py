"""The files of answers in OUT.progress: appending to one, and finding a row in all of them.

Files are only appended to. Unlike a database, that is safe on the shared file systems of clusters.
With --samples N, sample s of row r has the number r * N + s. Otherwise, a row's number is r.
"""

import enum
import json
import os
import struct
import threading
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from shardlab.batch import thinking, validation
from shardlab.batch.progress.run_identity import READER, Identity
from shardlab.batch.request import CUT_SHORT, SKIPPED, Answer

SYNC_EVERY_S = 5


class State(enum.IntEnum):
    """Of two lines for one row, that with the higher state counts."""

    UNTRIED = 0
    FAILED = 1
    OUT_OF_TOKENS = 2  # it reached the limit while thinking, or within its JSON
    SKIPPED = 3
    CUT_SHORT = 4
    COMPLETE = 5


_GENERATED = (State.OUT_OF_TOKENS, State.CUT_SHORT, State.COMPLETE)


def state_of(answer: Answer) -> State:
    reason = answer.get("finish_reason")
    if "response" not in answer:
        return State.OUT_OF_TOKENS if reason == CUT_SHORT else State.FAILED
    if reason == SKIPPED:
        return State.SKIPPED
    return State.CUT_SHORT if reason == CUT_SHORT else State.COMPLETE


class Entry(NamedTuple):
    """What the index knows about a row."""

    state: int
    max_tokens: int  # under which it was asked
    file_number: int
    offset: int


_ENTRY_LAYOUT = struct.Struct("<BIHQ")


def _replaces(new: Entry, old: Entry) -> bool:
    if old.state == State.COMPLETE:
        return False
    if new.state == old.state == State.FAILED:  # the latest error is the one that still holds
        return True
    return (new.state, new.max_tokens) >= (old.state, old.max_tokens)


class Answers:
    """The answers saved so far. The index is a file, so memory does not grow with them."""

    def __init__(self, index: IO[bytes], files: list[IO[bytes]], run: Identity) -> None:
        self._index = index
        self._files = files
        self._samples: int = run.get("samples", 1)
        # For lines that do not name their own.
        self._first_max_tokens: int = run.get("first_max_tokens") or run.get("max_tokens", 0)
        self._are_judged = run.get("reader") == READER
        self._response_format = run.get("response_format")
        self.generated = 0  # the rows for which the model has written something
        self.has_reasoning = False
        self.has_failures = False  # also those that an earlier or a later answer outranks
        self.most_tokens = 0  # of one answer
        for file_number, file in enumerate(files):
            offset = 0
            for line in file:
                self._add_to_index(line, file_number, offset)
                offset += len(line)

    def _parsed(self, line: bytes) -> Answer:
        answer = dict(json.loads(line))
        if self._are_judged:
            return answer
        if "max_tokens" not in answer and "response" in answer:
            answer = thinking.separated(answer)  # release 6cb2f68 left the thinking in the text
        return validation.judged(answer, self._response_format)

    def _add_to_index(self, line: bytes, file_number: int, offset: int) -> None:
        """A line that a crash has cut short is left out, so that its row is done again."""
        try:
            answer = self._parsed(line)
            number = answer["row"] * self._samples + answer.get("sample", 0)
        except (ValueError, LookupError, TypeError):
            return
        if number < 0 or not line.endswith(b"\n"):
            return
        max_tokens = answer.get("max_tokens", self._first_max_tokens)
        new = Entry(state_of(answer), max_tokens, file_number, offset)
        if new.state == State.FAILED:
            self.has_failures = True
        elif new.state in _GENERATED:
            self.most_tokens = max(self.most_tokens, answer.get("completion_tokens") or max_tokens)
        old = self.entry(number)
        if not _replaces(new, old):
            return
        os.pwrite(self._index.fileno(), _ENTRY_LAYOUT.pack(*new), number * _ENTRY_LAYOUT.size)
        if old.state not in _GENERATED and new.state in _GENERATED:
            self.generated += 1
        if "reasoning" in answer:
            self.has_reasoning = True

    def entry(self, number: int) -> Entry:
        size = _ENTRY_LAYOUT.size
        stored = os.pread(self._index.fileno(), size, number * size)
        padded = stored.ljust(size, b"\0")  # for a row beyond the end of the index
        return Entry(*_ENTRY_LAYOUT.unpack(padded))

    def __getitem__(self, number: int) -> Answer:
        entry = self.entry(number)
        file = self._files[entry.file_number]
        file.seek(entry.offset)
        return self._parsed(file.readline())


class Writer:
    """Appends answers to one shard's file, from any thread."""

    def __init__(self, file: IO[bytes], samples: int | None, max_tokens: int) -> None:
        self._file = file
        self._samples = samples
        self._max_tokens = max_tokens
        self._lock = threading.Lock()
        self._last_sync = time.monotonic()
        self.on_save: Callable[[], object] = lambda: None

    def save(self, answer: Answer) -> None:
        line = answer | {"max_tokens": self._max_tokens}
        if self._samples:
            line["row"], line["sample"] = divmod(answer["row"], self._samples)
        unwritten = json.dumps(line).encode() + b"\n"
        with self._lock:
            # A full disk takes part of a line first, and raises an error only at the next write.
            while unwritten:
                written_bytes = self._file.write(unwritten)
                unwritten = unwritten[written_bytes:]
            self.on_save()
        if time.monotonic() - self._last_sync > SYNC_EVERY_S:
            self.sync()

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._last_sync = time.monotonic()
