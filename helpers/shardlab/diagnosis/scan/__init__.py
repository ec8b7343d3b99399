"""One pass over a log. It keeps the first line of each known message, and of unknown errors."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from shardlab.diagnosis import matching
from shardlab.diagnosis.advice import advice_for
from shardlab.diagnosis.catalogue import Entry, entries
from shardlab.diagnosis.catalogue.patterns import Pattern, fold, words_in
from shardlab.diagnosis.findings import Finding
from shardlab.diagnosis.matching.values import values_in
from shardlab.diagnosis.reading.arguments import ARGUMENT_WORDS, Arguments
from shardlab.diagnosis.reading.lines import REACH, Line, printable
from shardlab.diagnosis.scan import progress, stopping
from shardlab.diagnosis.scan.hits import Hit
from shardlab.diagnosis.slowness.clues import CLUE_WORDS, Clues

_ERROR_MARKERS = (
    re.compile(r"Error\b"),
    re.compile(r"Exception\b"),
    re.compile("error:"),
    re.compile("ERROR"),
    re.compile("FATAL"),
    re.compile("FAILED:"),
    re.compile("fatal:"),
    re.compile("CRITICAL"),
)
_MATCHES_READ = 50  # of one message's matches in a block, this many at each end are read

# Lengths in characters.
_TAIL = 30_000  # of each block, kept as context for the next
_LONG_LINE_OVERLAP = 300
_MAX_MESSAGE = 600
_MAX_PROCESS = 80

# With one of these among the hits, a shutdown may be the result of a failure.
_FAILURES = ("cause", "broad", "family", "exception", "symptom")


@cache
def _vocabulary() -> frozenset[bytes]:
    """Every word that is searched for."""
    patterns = [*progress.STARTED, *progress.WORKED, *progress.WENT_ON]
    for entry in entries():
        patterns += entry.patterns
    return ARGUMENT_WORDS.union(CLUE_WORDS, *(pattern.words for pattern in patterns))


class _Block:
    """A part of the log, prepared for searching."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.folded = fold(text)
        self.words = words_in(self.folded, _vocabulary())
        self.candidates = matching.candidates_for(self.words)

    def end_of_last(self, patterns: Iterable[Pattern], start: int) -> int | None:
        """Where the last match of any of the patterns ends, if there is one after `start`."""
        ends = []
        for pattern in patterns:
            if pattern.words <= self.words:
                ends += [match.end() for match in pattern.regex.finditer(self.folded, start)]
        return max(ends, default=None)


@dataclass
class Scan:
    # The hits since the log last showed that things worked.
    live: dict[str, Hit] = field(default_factory=dict)
    # The hits before that, but since the server started.
    survived: dict[str, Hit] = field(default_factory=dict)
    started: bool = False
    line_count: int = 0
    arguments: Arguments = field(default_factory=Arguments)
    clues: Clues = field(default_factory=Clues)
    _tail: str = ""
    _has_worked: bool = False
    _stop_line: int | None = None  # where the job began to stop
    _is_stopping_well: bool = False  # nothing had failed by then, or the work was done

    @property
    def last_line(self) -> int:
        """The number of the last line that is not blank."""
        blank_end = self._tail[len(self._tail.rstrip()) :]
        return self.line_count - blank_end.count("\n") + 1

    def finish(self) -> None:
        """Judge the log's last lines."""
        last_lines = progress.last_lines(self._tail)
        if last_lines and progress.reports_success(last_lines[-1]):
            self._on_went_on()
        for line in last_lines:  # a job that hangs writes no error
            self._notice_a_new_start(line)
            if not self._is_stopping_well:
                for entry in matching.silences_at(line):
                    self._keep_known(line, entry)

    def read(self, text: str) -> None:
        block = _Block(self._tail + text)
        start = len(self._tail)  # the tail has been read, and is only context
        self.line_count += text.count("\n")
        self.arguments.read(text, block.words, self.line_count)
        self.clues.read(text, block.words)
        signs_of_progress = (
            (progress.STARTED, self._on_started),
            (progress.WORKED, self._on_worked),
            (progress.WENT_ON, self._on_went_on),
        )
        for patterns, on_progress in signs_of_progress:
            end = block.end_of_last(patterns, start)
            if end is not None:
                self._read_range(block, start, end)
                on_progress()
                start = end
        self._read_range(block, start, len(block.text))
        self._tail = block.text[-_TAIL:]

    def _on_started(self) -> None:
        earlier = self.live | self.survived
        self.survived = {key: hit for key, hit in earlier.items() if hit.kind == "notice"}
        self.live = {}
        self.started = True
        self._forget_the_stop()

    def _on_worked(self) -> None:
        self._has_worked = True
        self._on_went_on()
        if any(hit.kind == "symptom" for hit in self.live.values()):
            return  # a server whose engine has died still answers with status 200
        self.survived = self.live | self.survived
        self.live = {}

    def _on_went_on(self) -> None:
        self.live = {key: hit for key, hit in self.live.items() if not hit.transient}

    def _positions_to_read(self, block: _Block, start: int, end: int) -> list[int]:
        """Where a message may be that has no hit yet."""
        searches = []
        for pattern, entry in block.candidates:
            if entry.title not in self.live:
                searches.append(pattern.regex.finditer(block.folded, start, end))
        if "exception" not in self.live:
            for marker in _ERROR_MARKERS:
                searches.append(marker.finditer(block.text, start, end))
        positions: set[int] = set()
        for matches in searches:
            starts = [match.start() for match in matches]
            positions.update(starts[:_MATCHES_READ], starts[-_MATCHES_READ:])
        return sorted(positions)

    def _read_range(self, block: _Block, start: int, end: int) -> None:
        read_up_to = 0
        for position in self._positions_to_read(block, start, end):
            if position < read_up_to:
                continue
            line = Line.around(block.text, position)
            self._read_line(line, block.candidates)
            read_up_to = line.end
            if line.end - line.start > REACH:  # a long line is read in parts that overlap
                read_up_to -= _LONG_LINE_OVERLAP

    def _read_line(self, line: Line, candidates: list[matching.Candidate]) -> None:
        if line.is_quoted:
            return
        is_quiet = line.is_quiet
        entry = matching.best_entry(line, candidates, is_quiet)
        kind = entry.kind if entry else ""
        self._notice_a_new_start(line)
        if entry and kind in ("done", "teardown", "ending"):
            self._on_stopping(line, entry)
        elif self._is_stopping_well and stopping.is_noise(line, kind):
            return
        elif entry:
            is_warning = is_quiet and entry.in_warning != "nothing" and entry.kind != "request"
            self._keep_known(line, entry, is_warning)
        elif is_quiet:
            return
        elif line.is_exception:
            self._keep_unknown(line, "exception", transient=False)
        elif line.is_logged_error:
            self._keep_unknown(line, "logged error", transient=True)

    def _on_stopping(self, line: Line, entry: Entry) -> None:
        if entry.kind == "done":
            counts = values_in(line, entry)
            if counts.get("answered") != counts.get("rows"):
                return
            self._has_worked = True
            if counts and self._stop_line is None:
                return  # one file is finished, and its server may go on to another
            self.live = stopping.real_failures(self.live, self._stop_line)
        if entry.kind == "ending":
            self._keep_known(line, entry)
        has_failed = any(hit.kind in _FAILURES for hit in self.live.values())
        has_worked = self.started or self._has_worked
        if entry.kind == "done" or (has_worked and not has_failed):
            self._is_stopping_well = True
        self._stop_line = self._stop_line or self._number(line)

    def _notice_a_new_start(self, line: Line) -> None:
        """The errors of a second engine are not part of the first one's shutdown."""
        if self._stop_line and self.arguments.has_start_between(
            self._stop_line, self._number(line)
        ):
            self._forget_the_stop()
            self._has_worked = self.started = False

    def _forget_the_stop(self) -> None:
        self._stop_line = None
        self._is_stopping_well = False
        self.live = {key: hit for key, hit in self.live.items() if hit.kind != "ending"}

    def _keep_known(self, line: Line, entry: Entry, is_warning: bool = False) -> None:
        key = f"{entry.title} (warning)" if is_warning else entry.title
        if entry.kind == "harmless" or key in self.live:
            return
        values = values_in(line, entry)
        exact = matching.refined(entry, line, values, self.arguments.at(self._number(line)))
        if exact.kind == "harmless":
            return
        kind = entry.in_warning if is_warning else exact.kind
        transient = (entry.transient or kind == "stall") and not line.is_exception
        finding = self._finding(line, exact, values)
        self.live[key] = Hit(finding, kind, transient, line.is_exception, line.is_chained)

    def _keep_unknown(self, line: Line, kind: str, transient: bool) -> None:
        if kind in self.live:
            return
        finding = self._finding(line, matching.family_of(line), {})
        self.live[kind] = Hit(finding, kind, transient, line.is_exception, line.is_chained)

    def _number(self, line: Line) -> int:
        return self.line_count - line.block.count("\n", line.start) + 1

    def _finding(self, line: Line, entry: Entry | None, values: dict[str, str]) -> Finding:
        number = self._number(line)
        cause, fix = advice_for(line, entry, values, self.arguments.at(number))
        return Finding(
            line=number,
            text=printable(line.message, _MAX_MESSAGE),
            cause=cause,
            fix=fix,
            title=entry.title if entry else "",
            process=printable(line.process, _MAX_PROCESS),
        )
