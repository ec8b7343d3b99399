"""How fast a run is, in a small file for each shard. A pilot and `shardlab status` read them."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from shardlab.plumbing.units import with_unit

WRITE_EVERY_S = 2


@dataclass
class Pace:
    """The figures of one run of one shard."""

    job: str = ""  # Slurm's number for the job, or for the whole array
    gpus: int | None = None  # None for a server about which we know nothing
    start_s: float = 0  # until the engine was ready
    work_s: float = 0  # since then
    asked: int = 0  # rows that the engine has finished in that time
    completion_tokens: int = 0  # of those
    saved: int = 0  # those, and the rows that needed no engine
    redone: bool = False  # whether the run had rows that a lower limit had cut short
    is_over: bool = False

    @property
    def rows_per_s(self) -> float:
        return self.asked / self.work_s if self.work_s else 0


def latest_paces(folder: Path) -> list[Pace]:
    """Each shard's latest run that has asked the engine something, the newest first."""
    paces = {}
    for path in folder.glob("*.pace"):
        with suppress(OSError, ValueError, TypeError):
            paces[path.stat().st_mtime, path] = Pace(**json.loads(path.read_bytes()))
    return [paces[key] for key in sorted(paces, reverse=True)]


class Meter:
    def __init__(self, path: Path, started: float) -> None:
        self.pace = Pace(
            job=os.environ.get("SLURM_ARRAY_JOB_ID", os.environ.get("SLURM_JOB_ID", ""))
        )
        self._path = path
        self._started = started
        self._ready_at: float | None = None
        self._written_at = 0.0

    def engine_is_ready(self, gpus: int | None, earlier_s: float = 0) -> None:
        """`earlier_s` is the part of the start-up that came before this process."""
        if self._ready_at is None:  # of several replicas, the first one counts
            self._ready_at = time.monotonic()
            self.pace.gpus = gpus
            self.pace.start_s = earlier_s + self._ready_at - self._started

    def count_answer(self, completion_tokens: int) -> None:
        now = time.monotonic()
        self.pace.completion_tokens += completion_tokens
        self.pace.asked += 1
        self.pace.work_s = now - (self._ready_at or self._started)
        if now - self._written_at > WRITE_EVERY_S:
            self._write()

    def close(self) -> None:
        self.pace.is_over = True
        if self.pace.asked:
            self._write()

    def _write(self) -> None:
        self._written_at = time.monotonic()
        partial = self._path.with_suffix(".partial")
        with suppress(OSError):  # on a full disk, the answers' own error is the one to report
            partial.write_text(json.dumps(asdict(self.pace)))
            partial.replace(self._path)


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:,.1f} hours"


def gpu_hours_text(gpu_hours: float) -> str:
    if gpu_hours >= 10:
        return f"{gpu_hours:,.0f} GPU-hours"
    if 0 < gpu_hours < 0.001:
        return "under 0.001 GPU-hours"
    return with_unit(f"{gpu_hours:.2g}", "GPU-hours")
