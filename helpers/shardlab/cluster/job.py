"""A job, from its submission to its end."""

import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path

from shardlab import InputError, ShardlabError
from shardlab.cluster import job_log, job_progress, lease, slurm, through_slurm
from shardlab.cluster.states import Ready
from shardlab.plumbing.paths import private_folder
from shardlab.sites import time_limits

LOG_POLL_S = 0.5
CANCEL_POLL_S = 1


class Job:
    """A submitted job, from `Cluster.submit` or `cluster.find`.

    For a server, `socket`, `on_head`, `tunnel` and `connect` need it to be ready.

    Attributes:
        id: Its number in Slurm, as text.
        log: The file with its output.
        seconds: How long it held its nodes, once it has been waited for or cancelled.
        env: The variables under which Slurm's commands reach its cluster.
    """

    def __init__(
        self, job_id: str, log: Path, env: Mapping[str, str], errors: Path | None = None
    ) -> None:
        self.id = job_id
        self.log = log
        self.seconds = 0.0
        self.env = env
        self._errors = errors or log  # the state lines go to standard error
        self.start_up = job_log.StartUp(self._errors, job_id)
        self._relay: through_slurm.Relay | None = None
        self._lease: lease.Lease | None = None
        self._closed = False
        self._least_poll_s = 0.0

    def queue_entry(self) -> slurm.QueueEntry:
        """Ask Slurm once for the job's state, the reason for it, and its time."""
        return slurm.queue_entry(self.id, self.env)

    def ready(self) -> Ready:
        """What the job's script reported when its server became ready."""
        if self._closed:
            raise InputError(
                f"Job {self.id} has been cancelled. Run the cell that submits it again."
            )
        self.start_up.update()
        if self.start_up.ready is None:
            raise InputError(f"Job {self.id} is not ready. Wait for it; see shardlab status.")
        return self.start_up.ready

    @property
    def on_head(self) -> list[str]:
        """Put this before a command to run it where the socket is."""
        return slurm.step_on(self.id, self.ready().node)

    @property
    def socket(self) -> str:
        """The path of the server's socket, on the job's first node."""
        return self.ready().socket

    @property
    def tunnel(self) -> str:
        """The ssh command for your laptop. Empty without Slurm."""
        tunnel = self.ready().tunnel
        return tunnel.command() if tunnel else ""

    @property
    def running(self) -> bool:
        """Whether the job is running or still queued."""
        return not self._closed and not self.queue_entry().ended

    def connect(self) -> Path:
        """A private socket on this machine that leads to the server. It ends with this process."""
        if not self.on_head:
            return Path(self.socket)
        if self._relay is None or not self._relay.running:
            folder = private_folder()
            folder.rmdir()  # only its name is wanted
            self._relay = through_slurm.relay(folder, self.on_head, self.socket, self.env)
        return self._relay.socket

    def disconnect(self) -> None:
        """Close what `connect` opened. The server keeps running."""
        if self._relay:
            self._relay.stop()

    def follow(self, timeout_s: float, poll_s: float) -> None:
        """Like `wait_until_ready`, but a failed or interrupted wait leaves the job as it is.

        Args:
            timeout_s: The longest wait, in seconds.
            poll_s: The seconds between two questions to Slurm.
        """
        started = time.monotonic()
        asked = started
        entry = self.queue_entry()
        printed_stage = ""
        while not entry.ended:
            self.start_up.update()
            stage = job_progress.stage(entry, self.start_up)
            waited_s = time.monotonic() - started
            if stage != printed_stage:
                print(f"{waited_s:4.0f} s  {stage}", flush=True)
                printed_stage = stage
            if self.start_up.ready and entry.state in job_progress.RUNNING_STATES:
                if self.start_up.ready.warning:
                    print(f"Warning: {self.start_up.ready.warning}")
                return
            if waited_s > timeout_s:
                raise ShardlabError(f"Job {self.id} is still {stage} after {timeout_s:.0f} s.")
            time.sleep(min(poll_s, LOG_POLL_S))
            if time.monotonic() - asked >= max(poll_s, self._least_poll_s):
                entry = self.queue_entry()
                asked = time.monotonic()
        raise ShardlabError(
            f"Job {self.id} ended ({entry.state or 'gone'}) before it was ready.\n"
            f"{job_progress.ending(self.log, self._errors)}"
        )

    def wait_until_ready(self, timeout_s: float = math.inf, poll_s: float = 5) -> None:
        """Print each stage until the server answers. A failed or interrupted wait cancels the job.

        Args:
            timeout_s: The longest wait, in seconds. By default there is no limit: a queue may
                take any time, and once the job runs, its script has a deadline of its own.
            poll_s: The seconds between two questions to Slurm.

        Raises:
            ShardlabError: The job ended first, or the time ran out. The message gives the cause.
        """
        try:
            self.follow(timeout_s, poll_s)
        except BaseException:
            self.cancel()
            print(f"Job {self.id} is no longer in the queue.")
            raise

    def wait(self, poll_s: float = 2) -> str:
        """Wait until the job ends by itself. If the wait is interrupted, the job is cancelled.

        Args:
            poll_s: The seconds between two questions to Slurm.

        Returns:
            Its last state in Slurm, such as COMPLETED or FAILED; ENDED if Slurm has forgotten it.
        """
        try:
            entry = self.queue_entry()
            while not entry.ended and not self._closed:
                time.sleep(max(poll_s, self._least_poll_s))
                entry = self.queue_entry()
        except BaseException:
            self.cancel()
            raise
        self._close(entry)
        return entry.state or "ENDED"

    def cancel(self, timeout_s: float = 120) -> None:
        """Run scancel, then wait until Slurm has cleared the job away.

        Args:
            timeout_s: The longest wait, in seconds. After it, this raises ShardlabError.
        """
        self.disconnect()
        if self._closed:  # by now, the same number could mean another job on another cluster
            return
        entry = self.queue_entry()
        if not entry.ended:
            slurm.cancel(self.id, self.env)
            entry = self._await_end(timeout_s)
        self._close(entry)

    def _await_end(self, timeout_s: float) -> slurm.QueueEntry:
        deadline = time.monotonic() + timeout_s
        entry = self.queue_entry()
        while not entry.ended:
            if time.monotonic() > deadline:
                raise ShardlabError(
                    f"Job {self.id} is cancelled but still ending. Watch it with: squeue --me"
                )
            time.sleep(CANCEL_POLL_S)
            entry = self.queue_entry()
        return entry

    def _close(self, last_entry: slurm.QueueEntry) -> None:
        """Note that the job has ended, and for how long it ran."""
        self.disconnect()
        if self._closed:
            return
        if self._lease:
            self._lease.release()
        with contextlib.suppress(InputError):  # it never started, or Slurm has forgotten it
            self.seconds = round(60 * time_limits.minutes(last_entry.time_used))
        self._closed = True


def limit_polling(job: Job, poll_s: float) -> None:
    """Ask Slurm about a waiting or running job at most every `poll_s`, as its site requires."""
    job._least_poll_s = poll_s


def end_with_this_process(job: Job, lease_file: Path) -> None:
    """Have `job` cancelled when this process ends, however it ends."""
    job._lease = lease.hold(lease_file, job.id, job.env)
