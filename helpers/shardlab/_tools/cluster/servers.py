"""Servers and other jobs that outlive their caller: submitting, finding and describing them.

Slurm and each job's log are the only record.
"""

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shardlab._basics import shell
from shardlab._basics.errors import InputError, ShardlabError
from shardlab._basics.paths import state_folder
from shardlab._knowledge.sites import Site

from . import _practice, _progress, _slurm, detached_practice, reaching, submitting
from ._job import Job
from ._launch import Launch
from ._script import job_script

JOB_NAME = "vllm-serve"
_LAST_SERVER = "last-server.json"
_LAST_CLUSTER = "last-cluster.txt"  # of any job that went to another cluster than the local one


def _check(text: str, launch: Launch, env: Mapping[str, str]) -> None:
    try:
        submitting.check(text, launch.site, env)
    except submitting.CheckFailed as error:
        if not error.needs_download:
            raise InputError(f"{error} If this holds only outside a job, add --force.") from error
        raise InputError(
            f"{error}\nWith the same options for the site, run: "
            f"shardlab script {shell.quoted(launch.model)} ... --fetch > fetch.sh && "
            f"{launch.site.fetch_command} "
            "(or add --force, if only the compute nodes can see it)"
        ) from error


def checked_script(
    launch: Launch, force: bool, script_of: Callable[[Launch], str]
) -> tuple[str, dict[str, str]]:
    """The job's script, and the variables to submit it with. `force` skips the script's checks."""
    launch = replace(launch, site=submitting.with_our_vllm(launch.site))
    text = script_of(launch)
    env = _slurm.clean_environment() if launch.site.practice else _slurm.environment_here()
    env = submitting.job_environment(env)
    if not force:
        _check(text, launch, env)
    return text, env


def queue(text: str, site: Site, env: Mapping[str, str], log_name: str) -> Job:
    """Submit a script, and keep it beside its log."""
    if site.practice and not _practice.is_reached_by(env):
        env = detached_practice.start().environment(env)
    with submitting.script_file(text) as path:
        answer = _slurm.call(["sbatch", "--parsable", path], env)
    job_id = _slurm.job_number(answer)
    env = _slurm.environment_of_job(answer, env)
    job = Job(job_id, Path(f"{log_name}-{job_id}.log").absolute(), env)
    submitting.keep_beside(job.log, text)
    if "SLURM_CLUSTERS" in env:
        with contextlib.suppress(OSError, ShardlabError):  # the caller must still learn the number
            (state_folder() / _LAST_CLUSTER).write_text(env["SLURM_CLUSTERS"])
    return job


def submit(launch: Launch, force: bool) -> Job:
    """Queue a server."""
    text, env = checked_script(launch, force, job_script)
    job = queue(text, launch.site, env, "serve")
    record = {"id": job.id, "log": str(job.log), "cluster": job._env.get("SLURM_CLUSTERS", "")}
    with contextlib.suppress(OSError, ShardlabError):
        (state_folder() / _LAST_SERVER).write_text(json.dumps(record))
    return job


def follow(job: Job, poll_s: float) -> None:
    """Print each stage until the server is ready. An interruption leaves the job running."""
    job._follow(math.inf, poll_s)


def _last_record() -> dict[str, str]:
    try:
        return dict(json.loads((state_folder() / _LAST_SERVER).read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def _clusters(env: Mapping[str, str]) -> list[str]:
    """The clusters that `env` names, and those of the last jobs. Empty text is the local one."""
    of_last_jobs = [_last_record().get("cluster")]
    with contextlib.suppress(OSError):
        of_last_jobs.append((state_folder() / _LAST_CLUSTER).read_text())
    named = env.get("SLURM_CLUSTERS", "").split(",")
    return list(dict.fromkeys([*named, *filter(None, of_last_jobs)]))


def _environments() -> list[dict[str, str]]:
    """One for each Slurm that may hold a server: this machine's, and the practice cluster."""
    environments = []
    if _slurm.is_here():
        here = _slurm.clean_environment()
        for cluster in _clusters(here):
            environments.append({**here, "SLURM_CLUSTERS": cluster} if cluster else here)
    practice = detached_practice.find()
    if practice:
        environments.append(practice.environment(_slurm.clean_environment()))
    return environments


def _log_of(job_id: str, env: Mapping[str, str]) -> Path:
    details = _slurm.call(["scontrol", "show", "job", job_id], env)
    output = re.search(r"(?m)^\s*StdOut=(.*)$", details)
    if output:
        return Path(output[1].replace("%j", job_id))
    return Path(f"serve-{job_id}.log")


def running() -> list[Job]:
    """This user's servers, queued or running, by rising job number."""
    query = ["--me", f"--name={JOB_NAME}", "--format=%A"]
    jobs = {}  # with the practice cluster's commands on PATH, both environments list the same jobs
    for env in _environments():
        for job_id in _slurm.squeue(query, env):
            with contextlib.suppress(ShardlabError):  # it has just ended
                log = _log_of(job_id, env)
                jobs[job_id, log] = Job(job_id, log, env)
    return sorted(jobs.values(), key=lambda job: int(job.id))


@dataclass(frozen=True)
class Queued:
    """A job that is queued or running. An array has an entry for each task that has not ended."""

    id: str
    tasks: list[_slurm.QueueEntry]
    env: Mapping[str, str]

    def cancel(self) -> None:
        Job(self.id, Path(), self.env).cancel()


def queued(name: str) -> list[Queued]:
    """This user's jobs of this name."""
    query = ["--me", "--array", f"--name={name}", "--format=%F|%T|%r|%M|%L"]
    jobs: dict[str, Queued] = {}
    for env in _environments():
        here: dict[str, Queued] = {}
        for line in _slurm.squeue(query, env):
            job_id, *entry = line.strip().split("|", 4)
            here.setdefault(job_id, Queued(job_id, [], env)).tasks.append(_slurm.QueueEntry(*entry))
        jobs |= here
    return list(jobs.values())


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
    """Your server with this job number, or without one, your only server."""
    return choose(running(), job_id)


def last() -> Job | None:
    """The latest job of `shardlab serve`, for reading its log after Slurm has forgotten it."""
    record = _last_record()
    try:
        return Job(record["id"], Path(record["log"]), {})
    except (LookupError, TypeError):
        return None


def report(job: Job) -> str:
    """A few lines on a server: its stage, its time, its log and the way to it."""
    entry = job._state()
    start_up = job._start_up
    start_up.update()
    lines = [f"Job {job.id}: {_progress.stage(entry, start_up)}"]
    if start_up.starting:
        lines.append(f"serving {start_up.starting.model} on {start_up.starting.nodes}")
    if entry.time_used:
        lines.append(f"time used {entry.time_used}, left {entry.time_left}")
    lines.append(f"log: {job.log}")
    if start_up.ready:
        lines += _progress.notes_on_start(start_up.ready)
    if start_up.ready and start_up.ready.tunnel:
        lines.append(f"On your laptop: {reaching.ssh_command(job)}")
    return "\n  ".join(lines)
