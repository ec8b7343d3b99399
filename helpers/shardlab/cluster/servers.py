"""Servers that outlive their caller: submitting, finding and describing them.

Slurm says which servers exist, and each job's log says where. Only the latest job is also recorded.
"""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardlab import InputError, ShardlabError
from shardlab.cluster import job_progress, queue, reaching, slurm, submitting
from shardlab.cluster.job import Job
from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts import job_script
from shardlab.plumbing.paths import state_folder

JOB_NAME = "vllm-serve"
_LAST_SERVER = "last-server.json"


def submit(launch: Launch, force: bool) -> Job:
    """Queue a server."""
    text, env = submitting.checked_script(launch, force, job_script)
    job = submitting.submit_script(text, launch.site, env, "serve")
    with contextlib.suppress(OSError, ShardlabError):  # the caller must still learn the number
        (state_folder() / _LAST_SERVER).write_text(json.dumps({"id": job.id, "log": str(job.log)}))
    return job


def logs_of(job_id: str, env: Mapping[str, str]) -> tuple[Path, Path]:
    """The files for the job's output and for its errors. Without sbatch --error, they are one."""
    details = slurm.call(["scontrol", "show", "job", job_id], env)
    files = dict(re.findall(r"(?m)^\s*Std(Out|Err)=(.+)$", details))
    output = files.get("Out", "serve-%j.log")
    errors = files.get("Err", output)
    return Path(output.replace("%j", job_id)), Path(errors.replace("%j", job_id))


def running() -> list[Job]:
    """This user's servers, queued or running, by rising job number."""
    jobs = {}  # with the practice cluster's commands on PATH, both environments list the same jobs
    for job_ids, env in queue.listings([f"--name={JOB_NAME}", "--format=%A"]):
        for job_id in job_ids:
            try:
                log, errors = logs_of(job_id, env)
            except ShardlabError as error:
                if slurm.is_forgotten(error):  # it has just ended
                    continue
                raise
            jobs[job_id, log] = Job(job_id, log, env, errors)
    return sorted(jobs.values(), key=lambda job: int(job.id))


def choose(jobs: Sequence[Job], job_id: str | int | None) -> Job:
    """The server with this job number, or without a number, the only one."""
    if not jobs:
        raise InputError(
            "You have no server running. Start one with shardlab serve; "
            "shardlab status says how the last ended."
        )
    matching = [job for job in jobs if job_id is None or job.id == str(job_id)]
    if len(matching) == 1:
        return matching[0]
    problem = "You have several servers"
    if job_id:
        problem = f"Job {job_id} is not one of your running servers"
    raise InputError(f"{problem}. Name one of: {', '.join(job.id for job in jobs)}.")


def find(job_id: str | int | None = None) -> Job:
    """One of your servers, queued or running, also if another shell or kernel submitted it.

    Args:
        job_id: The number of its job. By default, your only server.

    Raises:
        InputError: You have no such server, or several and `job_id` names none.
    """
    return choose(running(), job_id)


def last() -> Job | None:
    """The latest job of `shardlab serve`, for reading its log after Slurm has forgotten it."""
    try:
        record = json.loads((state_folder() / _LAST_SERVER).read_text())
        return Job(record["id"], Path(record["log"]), {})
    except (OSError, ValueError, LookupError, TypeError):
        return None


def report(job: Job) -> str:
    """A few lines on a server: its stage, its time, its log and the way to it."""
    entry = job.queue_entry()
    start_up = job.start_up
    start_up.update()
    lines = [f"Job {job.id}: {job_progress.stage(entry, start_up)}"]
    if start_up.starting:
        lines.append(f"serving {start_up.starting.model} on {start_up.starting.nodes}")
    if entry.time_used:
        lines.append(f"time used {entry.time_used}, left {entry.time_left}")
    lines.append(f"log: {job.log}")
    if start_up.ready:
        lines += job_progress.notes_on_start(start_up.ready)
    if start_up.ready and start_up.ready.tunnel:
        lines.append(f"On your laptop: {reaching.ssh_command(job)}")
    return "\n  ".join(lines)
