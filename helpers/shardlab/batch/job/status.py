"""The jobs of --site, for `shardlab status` and `stop`.

A small record names each job's output. The progress itself is in that output's folder.
"""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from shardlab import InputError, ShardlabError, cluster
from shardlab.batch.progress.folder import Progress
from shardlab.batch.progress.pace import Pace, duration_text, latest_paces
from shardlab.cluster import job_progress, queue
from shardlab.cluster.slurm import QueueEntry
from shardlab.plumbing.paths import state_folder

JOB_NAME = "shardlab-batch"
KEPT_RECORDS = 200
_AGAIN = "The same command continues."


@dataclass(frozen=True)
class Submitted:
    id: str
    output: str
    folder: str  # of its logs
    tasks: int | None  # of an array
    total: int
    left: int  # when it was submitted

    @property
    def logs(self) -> list[Path]:
        endings = [f"_{task}" for task in range(self.tasks)] if self.tasks else [""]
        return [Path(self.folder, f"batch-{self.id}{ending}.log") for ending in endings]

    @property
    def log_pattern(self) -> Path:
        return Path(self.folder, f"batch-{self.id}{'_*' if self.tasks else ''}.log")

    def _paces(self) -> list[Pace]:
        paces = latest_paces(Progress(Path(self.output)).folder)
        return [pace for pace in paces if pace.job == self.id]

    def _rows_done(self, paces: list[Pace]) -> int:
        return min(self.total, self.total - self.left + sum(pace.saved for pace in paces))

    def report(self, tasks: list[QueueEntry]) -> str:
        """For a job that is queued or running."""
        paces = self._paces()
        working = [pace for pace in paces if not pace.is_over]
        running = [entry for entry in tasks if entry.state != "PENDING"]
        stage = (
            "answering" if working else job_progress.stage_of((running or tasks)[0], self.logs[0])
        )
        if self.tasks:
            stage += f" ({len(running)} of {self.tasks} tasks are running)"
        done = self._rows_done(paces)
        progress = f"{done:,} of {self.total:,} rows done"
        rate = sum(pace.rows_per_s for pace in working)
        if rate:
            progress += (
                f", {rate:,.1f} a second, about {duration_text((self.total - done) / rate)} left"
            )
        lines = [f"Job {self.id}: {stage}", f"writing {self.output}", progress]
        if running:
            lines.append(
                f"time used {running[0].time_used}, until the limit {running[0].time_left}"
            )
        return "\n  ".join([*lines, f"log: {self.log_pattern}"])

    def ending(self) -> str:
        """For a job that has ended."""
        unfinished = [log for log in self.logs if not job_progress.work_is_done(log)]
        lines = [f"Job {self.id} has ended. It was writing {self.output}"]
        if unfinished:
            done = self._rows_done(self._paces())
            lines += [
                f"{done:,} of {self.total:,} rows done.",
                job_progress.ending(unfinished[0]),
                _AGAIN,
            ]
        else:
            lines.append(f"All {self.total:,} rows are done. The summary is in {self.log_pattern}")
        return "\n  ".join(lines)


def _folder() -> Path:
    return state_folder() / "batch-jobs"


def _record_files() -> list[Path]:
    """The oldest first."""
    return sorted(_folder().glob("*.json"), key=lambda path: path.stat().st_mtime)


def submitted() -> list[Submitted]:
    records = []
    for path in _record_files():
        with contextlib.suppress(OSError, ValueError, TypeError):
            records.append(Submitted(**json.loads(path.read_bytes())))
    return records


def remember(job: cluster.Job, output: Path, tasks: int | None, total: int, left: int) -> Submitted:
    record = Submitted(job.id, str(output), str(job.log.parent), tasks, total, left)
    with contextlib.suppress(OSError, ShardlabError):  # the caller must still learn the number
        _folder().mkdir(exist_ok=True)
        (_folder() / f"{job.id}.json").write_text(json.dumps(asdict(record)))
        for path in _record_files()[:-KEPT_RECORDS]:
            path.unlink()
    return record


def active() -> list[tuple[Submitted, queue.Queued]]:
    records = {record.id: record for record in submitted()}
    queued = queue.jobs_named(JOB_NAME) if records else []
    return [(records[job.id], job) for job in queued if job.id in records]


def last_ended(job_id: str | None) -> Submitted | None:
    """The job with this number, or the latest. One whose folder is gone has nothing to report."""
    for record in reversed(submitted()):
        if job_id in (None, record.id) and Path(record.folder).is_dir():
            return record
    return None


def refuse_second_job(output: Path) -> None:
    for record, _ in active():
        if record.output == str(output):
            raise InputError(
                f"Job {record.id} is already writing {output}. {job_progress.next_steps(record.id)}"
            )
