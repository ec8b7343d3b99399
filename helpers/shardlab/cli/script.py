"""`shardlab script`."""

import os
import sys
from typing import Annotated, Any

from shardlab.cli import shared_options as shared

GROUPS = (shared.ServerJob, shared.ServerLayout, shared.Loading, shared.SiteKeys)
USAGE = "shardlab script MODEL --site NAME [options] [-- flags for vllm serve]"
EPILOG = shared.FLAGS_OF_A_JOB


def run(
    model: shared.Model,
    *,
    fetch: Annotated[bool, "print the script that downloads its image and model"] = False,
    acceptance: Annotated[
        bool, "print a job that tests the network and the model's speed (default: on two nodes)"
    ] = False,
    **options: Any,
) -> None:
    from shardlab.cluster import scripts, slurm
    from shardlab.cluster.launch import prepare
    from shardlab.cluster.scripts.acceptance import ACCEPTANCE_NODES, acceptance_script
    from shardlab.cluster.scripts.fetch import fetch_script

    if acceptance:
        options.setdefault("nodes", ACCEPTANCE_NODES)
    launch = prepare(model, **options)
    if fetch:
        print(fetch_script(launch), end="")
        if launch.site.fetch_job:
            note = f"At this site, run fetch.sh in a job: {launch.site.fetch_command}"
            print(f"Note: {note}", file=sys.stderr)
        return
    text = acceptance_script(launch) if acceptance else scripts.job_script(launch)
    print(launch.doubts, end="", file=sys.stderr)
    if launch.certain_failure:
        print(f"Warning: {launch.certain_failure}", file=sys.stderr)
    overriding = sorted(os.environ.keys() - slurm.environment_for(text, os.environ).keys())
    if overriding:
        print(
            "Warning: sbatch prefers some of your variables to this script's #SBATCH lines. "
            f"Before you submit it, run: unset {' '.join(overriding)}",
            file=sys.stderr,
        )
    print(text, end="")
