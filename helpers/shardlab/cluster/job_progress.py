"""A job's progress and its end, in words for people."""

from pathlib import Path

from shardlab import serving
from shardlab.cluster import job_log, slurm
from shardlab.cluster.states import Ready
from shardlab.diagnosis import explain
from shardlab.plumbing.secrets import redact

# The keys are the starts of squeue's reasons.
_REASONS_TO_WAIT = {
    "Resources": "waiting for nodes to come free",
    "Priority": "other jobs are ahead",
    "JobHeldUser": "held; let it go with scontrol release",
    "Reservation": "its reservation has not begun",
    "ReqNodeNotAvail": (
        "nodes are down or reserved, as before maintenance; a shorter --time may fit"
    ),
    "PartitionTimeLimit": "it will never start: --time is over the partition's limit",
    "PartitionNodeLimit": "it will never start: the partition does not allow this many nodes",
    "PartitionConfig": "it will never start: the partition has no such nodes",
    "QOS": "a limit of its QoS; see sacctmgr show qos",
    "Assoc": "a limit of your project, such as its budget",
}
_OTHER_STATES = {
    slurm.UNKNOWN: "unknown: Slurm does not answer",
    slurm.FORGOTTEN: "gone",
    "COMPLETING": "ending",
}
RUNNING_STATES = ("RUNNING", "CONFIGURING")
# For these causes the job script knows only that vLLM went wrong. vLLM's own lines say why.
_CAUSES_IN_VLLM = ("rank-ended", "not-ready", "stuck")


def _queued(reason: str) -> str:
    if reason == "None":
        return "queued"
    for start, explanation in _REASONS_TO_WAIT.items():
        if reason.startswith(start):
            return f"queued ({reason}): {explanation}"
    return f"queued ({reason}): see man squeue"


def stage(entry: slurm.QueueEntry, start_up: job_log.StartUp) -> str:
    """Where a job is on its way from the queue to a server that answers."""
    if entry.state == "PENDING":
        return _queued(entry.reason)
    if entry.state not in RUNNING_STATES:
        return _OTHER_STATES.get(entry.state, entry.state.lower())
    if start_up.ready:
        return f"ready on {start_up.ready.node}"
    if start_up.loading:
        return "loading the model"
    return "starting"


def stage_of(entry: slurm.QueueEntry, log: Path) -> str:
    start_up = job_log.StartUp(log, job_id="")
    start_up.update()
    return stage(entry, start_up)


def next_steps(job_id: str) -> str:
    return f"Look with: shardlab status    End it with: shardlab stop {job_id}"


def work_is_done(log: Path) -> bool:
    """Whether the job ended because its client had finished without a failure."""
    end = job_log.ending_of(log)
    return end is not None and end.state.cause == "client-done"


def notes_on_start(ready: Ready) -> list[str]:
    """How long the start took, and how the ranks talk."""
    notes = []
    if ready.ready_s is not None:
        loading = "" if ready.load_s is None else f", {ready.load_s} s of them for the weights"
        notes.append(f"ready after {ready.ready_s} s{loading}")
    if ready.transport not in ("", "local"):
        notes.append(f"transport between the nodes: {ready.transport}")
    if ready.warning:
        notes.append(f"Warning: {ready.warning}")
    return notes


def ending(log: Path, errors: Path | None = None) -> str:
    """Why a job ended, and what to do about it. `errors` is its file for sbatch --error, if any."""
    if not log.exists():
        return f"It has no log ({log}): it never started, or the nodes cannot write there."
    end = job_log.ending_of(errors or log)
    if end is None:
        return serving.cause_in(log)
    lines = [redact(end.sentence)]
    if end.state.cause in _CAUSES_IN_VLLM:
        lines += [str(finding) for finding in explain(log)[:1]]
    lines.append(f"The whole log is {log}")
    return "\n".join(lines)
