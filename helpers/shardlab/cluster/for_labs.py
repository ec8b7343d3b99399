"""What the labs' checks do with a lesson's cluster, which the lessons call `site`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shardlab import serving
from shardlab.cluster import Cluster, slurm
from shardlab.cluster.job import Job
from shardlab.cluster.local_jobs import LocalJob
from shardlab.plumbing import lifeline

LAB_MINUTES = 15


class Request(NamedTuple):
    """What a job has asked Slurm for."""

    account: str
    partition: str
    has_gpu: bool


def check_open(site: Cluster) -> None:
    site._check_open()


def environment(site: Cluster) -> Mapping[str, str]:
    """All the variables that a job inherits."""
    return site._env


def practice_folder(site: Cluster) -> Path | None:
    """A folder that the practice cluster's nodes see, and that is removed with the cluster."""
    return site._practice.folder if site._practice else None


def is_loopback(site: Cluster, address: str) -> bool:
    """Whether this address would lead each node to itself."""
    of_nodes = site._practice.node_addresses if site._practice else []
    return address.startswith(("localhost", "127.")) and address not in of_nodes


def with_environment(site: Cluster, env: Mapping[str, str]) -> Cluster:
    """The same cluster, for a user who has only these variables."""
    return Cluster(site.kind, site.model, site.flags, env)


def request_of(job: Job) -> Request:
    fields = "--Format=Account:|,Partition:|,tres-per-node:|,tres-per-job:|,tres-per-task:|"
    line, *_ = slurm.squeue(["--states=all", fields, f"--jobs={job.id}"], job.env)
    account, partition, resources = line.split("|", 2)
    return Request(account, partition, has_gpu="gpu" in resources)


def poll_s(site: Cluster) -> float:
    """How long to wait between two questions to this cluster."""
    return site._site.keys.poll_s if site._site else 0.5


def submit_as_written(site: Cluster, script: Path, variables: Mapping[str, str]) -> Job:
    """Submit a learner's own script, with these variables. Without Slurm, bash runs it."""
    if site._job:
        site._job.cancel()
    env = {**site._env, **variables}
    if site.kind == "local":
        site._job = LocalJob({"serve-local.log": ["bash", str(script)]}, env)
        return site._job
    options = [*site.options, "--output=serve-%j.log", "--error=serve-%j.log"]
    if site.kind == "slurm":
        options.append(f"--time={LAB_MINUTES}")  # the lesson has stated the most that it can cost
    site._job = site._queue(["sbatch", *options, str(script)], env)
    return site._job


def run_on_node(site: Cluster, job: Job, node: str, command: Sequence[str]) -> str:
    step = slurm.step_on(job.id, node)
    return slurm.call(command if site.kind == "local" else [*step, *command], site._env)


def run_on_laptop(site: Cluster, command: Sequence[str]) -> str:
    return slurm.call(["laptop", *command], site._env)


def start_on_laptop(site: Cluster, command: Sequence[str], log: Path) -> serving.Server:
    """A process that goes to the background there would escape us, so it has its own lifeline."""
    return serving.start(["laptop", *lifeline.command(command)], site._env, log=log)
