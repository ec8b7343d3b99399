"""Finding a job's states in its log, without reading all that a busy server writes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardlab.cluster import states
from shardlab.cluster.states import Ended, Ready, Starting

TAIL_BYTES = 64 * 1024  # after the script's last line, only Slurm adds a few
_VLLM_IS_LOADING = re.compile("Starting to load model|Loading .* shards")


class StartUp:
    """What a log says up to the moment when its server is ready. Each line is read only once."""

    def __init__(self, log: Path, job_id: str) -> None:
        self.starting: Starting | None = None
        self.loading = False
        self.ready: Ready | None = None
        self._log = log
        self._job_id = job_id
        self._bytes_read = 0

    def update(self) -> None:
        """Read the lines that are new. A job that is still queued has no log."""
        if self.ready or not self._log.exists():
            return
        with self._log.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if self.ready or not line.endswith(b"\n"):  # half a line is left for later
                    return
                self._bytes_read += len(line)
                self._take(line.decode(errors="replace").rstrip("\n"))

    def _take(self, line: str) -> None:
        state = states.from_line(line, self._job_id)
        if isinstance(state, Starting):
            self.starting = state
        elif isinstance(state, Ready):
            self.ready = state
        elif _VLLM_IS_LOADING.search(line):
            self.loading = True


@dataclass(frozen=True)
class Ending:
    state: Ended
    sentence: str  # the script's FAILED or STOPPED line, which is only shown


def ending_in(lines: Sequence[str]) -> Ending | None:
    """How the job script ended, if these lines of its output say so. The last state counts."""
    for index in reversed(range(len(lines))):
        state = states.from_line(lines[index])
        if isinstance(state, Ended):
            next_line = "".join(lines[index + 1 : index + 2])
            return Ending(state, next_line or f"The job script ended, with cause {state.cause}.")
        if state:
            return None
    return None


def ending_of(log: Path) -> Ending | None:
    """How the job script ended, from the end of its log."""
    if not log.exists():
        return None
    with log.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - TAIL_BYTES))
        tail = file.read().decode(errors="replace")
    return ending_in(tail.split("\n"))
