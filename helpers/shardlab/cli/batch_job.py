"""`shardlab batch --site`."""

import argparse
import sys
from typing import Any

from shardlab import InputError
from shardlab.cli import jobs
from shardlab.cli.common import engine_version_option, expert_parallel_option


def submit(
    source: str,
    output: str,
    force: bool = False,
    dry_run: bool = False,
    no_wait: bool = True,  # an option of `serve`, which changes nothing here
    **options: Any,
) -> int:
    from shardlab.batch.job import submission
    from shardlab.cluster.job_progress import next_steps

    with submission.open_job(source, output, **options) as prepared:
        if not dry_run and prepared.rows()[1] == 0:
            summary = prepared.finish_here()
            print(f"No row is left to do, so nothing was submitted.\n{summary}")
            return 1 if summary.failed else 0
        jobs.review(prepared.launch, force)
        if dry_run:
            print(f"{prepared.cost()}\nNothing was submitted.", file=sys.stderr)
            if options.get("overwrite"):
                print("The script does not set earlier answers aside.", file=sys.stderr)
            print(prepared.script(), end="")
            return 0
        print(prepared.cost(), flush=True)
        submitted = prepared.submit(force)
    print(f"Submitted job {submitted.id}. Its log is {submitted.log_pattern}")
    print(next_steps(submitted.id))
    return 0


def refuse_options_of_a_job(options: dict[str, Any]) -> None:
    from dataclasses import fields

    from shardlab.batch.options import Options

    known = {field.name for field in fields(Options)}
    flags = [f"--{name.replace('_', '-')}" for name in options if name not in known]
    if flags:
        raise InputError(f"{flags[0]} is for a job on a cluster. Add --site NAME, or leave it out.")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("as a Slurm job, with the site's own vLLM").add_argument
    add(
        "--site",
        metavar="NAME",
        help="submit the work to this site; flags for vllm serve go last, after two dashes",
    )
    add("--array", type=int, metavar="N", help="divide the rows among N such jobs")
    add("--nodes", type=int, metavar="N", help="default: the fewest that the model needs")
    add("--gpus-per-node", type=int, metavar="N", help="default with --nodes: all of them")
    expert_parallel_option(add)
    add("--backend", metavar="native|ray", help="default: native")
    add("--kv-cache-dtype", metavar="NAME", help="as for shardlab plan")
    engine_version_option(add)
    add("--dry-run", action="store_true", help="print the job script, and submit nothing")
    add("--force", action="store_true", help="submit even if it seems bound to fail")
    add("--no-wait", action="store_true", help="return once the job is queued (the default)")
    jobs.add_site_options(parser)
