"""`shardlab serve`."""

import math
import sys
from typing import TYPE_CHECKING, Annotated, Any

from shardlab import InputError
from shardlab.cli import shared_options as shared

if TYPE_CHECKING:
    from shardlab.cluster import Job
    from shardlab.cluster.launch import Launch

GROUPS = (shared.ServerJob, shared.ServerLayout, shared.Loading, shared.SiteKeys)
USAGE = "shardlab serve MODEL --site NAME [options] [-- flags for vllm serve]"
EPILOG = shared.FLAGS_OF_A_JOB


def run(
    model: shared.Model,
    *,
    dry_run: Annotated[
        bool, "show the layout and the cost, ask Slurm (unless --force), and submit nothing"
    ] = False,
    no_wait: Annotated[bool, "return once the job is queued"] = False,
    force: shared.Force = False,
    **options: Any,
) -> None:
    from shardlab.cluster import servers
    from shardlab.cluster.job_progress import next_steps
    from shardlab.cluster.launch import prepare

    launch = prepare(model, **options)
    review(launch, force)
    _print_summary(launch)
    if dry_run:
        _ask_slurm(launch, force)
        return
    job = servers.submit(launch, force)
    print(f"Submitted job {job.id}. Its log is {job.log}", flush=True)
    if not no_wait:
        _await_server(job, launch)
    print(next_steps(job.id))


def review(launch: "Launch", force: bool) -> None:
    """Print the doubts about a job, and refuse one that seems bound to fail."""
    print(launch.doubts, end="", file=sys.stderr)
    if launch.certain_failure and not force:
        raise InputError(f"{launch.certain_failure} Change it, or add --force.")


def _print_summary(launch: "Launch") -> None:
    revision = f" at revision {launch.revision}" if launch.revision else ""
    print(f"{launch.model}{revision}\n{launch}")
    plan = launch.layout.plan
    if plan:
        capacity = f"{plan.requests:.1f} requests of {plan.max_model_len:,} tokens"
        if launch.layout.replicas > 1:
            capacity += " in each replica"
        print(f"Calculated: room for {capacity}.")


def _ask_slurm(launch: "Launch", force: bool) -> None:
    from shardlab.cluster import slurm, submitting
    from shardlab.cluster.scripts import job_script

    unchecked = "model's files and the image have not been checked."
    if launch.site.practice or force or not slurm.is_here():
        print(f"Nothing was submitted. The account, the {unchecked}")
        return
    refusal = submitting.refusal_of_script(
        job_script(launch), launch.site, slurm.clean_environment()
    )
    if refusal:
        raise InputError(
            f"This machine's Slurm would refuse the job: {refusal}\n"
            "Correct the site file or the options. If the job is for another cluster, add --force."
        )
    print(f"Slurm would accept the job. Nothing was submitted. The {unchecked}")


def _await_server(job: "Job", launch: "Launch") -> None:
    from shardlab.cluster import reaching
    from shardlab.cluster.job_progress import next_steps

    try:
        job.follow(math.inf, launch.site.poll_s)
    except KeyboardInterrupt:
        print(f"\nJob {job.id} goes on, and is charged. {next_steps(job.id)}")
        raise
    print(f"Talk to it here:  shardlab chat {job.id}")
    print(f"Or on your laptop: {reaching.ssh_command(job)}")
