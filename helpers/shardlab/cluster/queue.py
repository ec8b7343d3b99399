"""Finding this user's jobs, in each Slurm that may hold one."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shardlab import ShardlabError
from shardlab.cluster import slurm
from shardlab.cluster.job import Job
from shardlab.cluster.practice import detached
from shardlab.plumbing.paths import state_folder

_CLUSTERS = "clusters"  # a folder with an empty file for each other cluster that has had a job


def remember_cluster(env: Mapping[str, str]) -> None:
    """Note the cluster of a new job, if it is not the local one, so that a new shell asks it."""
    if "SLURM_CLUSTERS" not in env:
        return
    with contextlib.suppress(OSError, ShardlabError):  # the caller must still learn the number
        folder = state_folder() / _CLUSTERS
        folder.mkdir(exist_ok=True)
        (folder / env["SLURM_CLUSTERS"]).touch()


def _remembered_clusters() -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(path.name for path in (state_folder() / _CLUSTERS).iterdir())
    return []


def _environments() -> Iterator[tuple[dict[str, str], bool]]:
    """The variables for each Slurm, and whether it is asked only because of an earlier job."""
    if slurm.is_here():
        here = slurm.clean_environment()
        named = here.get("SLURM_CLUSTERS", "").split(",")  # empty text is the local cluster
        for cluster in dict.fromkeys([*named, *_remembered_clusters()]):
            env = {**here, "SLURM_CLUSTERS": cluster} if cluster else here
            yield env, cluster not in named
    practice = detached.find()
    if practice:
        yield practice.environment(slurm.clean_environment()), False


def listings(options: list[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    """squeue's lines about this user's jobs from each Slurm, with the variables that reach it."""
    for env, is_only_remembered in _environments():
        try:
            lines = slurm.squeue(["--me", *options], env)
        except ShardlabError as error:
            if not is_only_remembered:
                raise
            cluster = env["SLURM_CLUSTERS"]
            print(
                f"Note: jobs on the cluster {cluster} are left out: {error} "
                f"To stop asking it, delete {state_folder() / _CLUSTERS / cluster}",
                file=sys.stderr,
            )
            continue
        yield lines, env


@dataclass(frozen=True)
class Queued:
    """A job that is queued or running. An array has an entry for each task that has not ended."""

    id: str
    tasks: list[slurm.QueueEntry]
    env: Mapping[str, str]

    def cancel(self) -> None:
        Job(self.id, Path(), self.env).cancel()


def jobs_named(name: str) -> list[Queued]:
    jobs: dict[str, Queued] = {}
    for lines, env in listings(["--array", f"--name={name}", "--format=%F|%T|%r|%M|%L"]):
        here: dict[str, Queued] = {}
        for line in lines:
            job_id, *entry = line.strip().split("|", 4)
            here.setdefault(job_id, Queued(job_id, [], env)).tasks.append(slurm.QueueEntry(*entry))
        jobs |= here
    return list(jobs.values())
