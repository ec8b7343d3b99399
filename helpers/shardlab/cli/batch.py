"""`shardlab batch`. The options that `batch.run` has too are in batch/options.py."""

import signal
import sys
from contextlib import ExitStack
from typing import Annotated, Any

from shardlab import InputError, ShardlabError, batch
from shardlab.batch.options import OPTION_GROUPS, Output, Source
from shardlab.cli import serve
from shardlab.cli import shared_options as shared
from shardlab.cli.server_address import address_of
from shardlab.plumbing.options import flag, options_in

_HOW_TO_RESUME = "The answers so far are kept, and the same command carries on."


class Job:
    """As a Slurm job, with the site's own vLLM."""

    site: Annotated[
        str, "submit the work to this site; flags for vllm serve go last, after two dashes"
    ]
    array: Annotated[int, "divide the rows among N such jobs"]
    nodes: shared.Nodes
    gpus_per_node: shared.GpusPerNode
    expert_parallel: shared.ExpertParallel
    backend: shared.Backend
    kv_cache_dtype: shared.KvCacheDtype
    engine_version: shared.EngineVersion
    dry_run: Annotated[bool, "print the job script, and submit nothing"]
    force: shared.Force
    no_wait: Annotated[bool, "return once the job is queued (the default)"]


_OF_A_JOB = (Job, shared.SiteKeys)
GROUPS = (*OPTION_GROUPS, *_OF_A_JOB)
USAGE = "shardlab batch IN OUT (--model MODEL | --server ADDRESS) [--site NAME] [options]"
EPILOG = "Exit status: 0 if no row failed, 1 if some did, 2 for bad input."


def run(source: Source, output: Output, **options: Any) -> int:
    if sys.platform == "win32":
        raise ShardlabError("shardlab batch needs Linux or macOS. On Windows, run it in WSL 2.")
    if "site" in options:
        return _submit(source, output, options)
    of_a_job = {option.name for group in _OF_A_JOB for option in options_in(group)}
    for name in options:
        if name in of_a_job:
            raise InputError(
                f"{flag(name)} is for a job on a cluster. Add --site NAME, or leave it out."
            )
    return _answer_here(source, output, options)


def _on_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm and a job script may each send one
    raise ShardlabError(f"Told to stop, as at a job's time limit. {_HOW_TO_RESUME}")


def _answer_here(source: Source, output: Output, options: dict[str, Any]) -> int:
    previous_handler = signal.signal(signal.SIGTERM, _on_sigterm)
    try:
        with ExitStack() as stack:
            if "server" in options:
                options["server"] = stack.enter_context(address_of(options["server"]))
            summary = batch.run(source, output, **options)
    except KeyboardInterrupt:
        print(f"Interrupted. {_HOW_TO_RESUME}", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print(summary)
    if summary.failed and options.get("overwrite"):
        print("Leave out --overwrite when you try again, or every row is done anew.")
    return 1 if summary.failed or summary.not_redone else 0


def _submit(source: Source, output: Output, options: dict[str, Any]) -> int:
    from shardlab.batch.job import submission
    from shardlab.cluster.job_progress import next_steps

    force = options.pop("force", False)
    dry_run = options.pop("dry_run", False)
    options.pop("no_wait", None)
    with submission.open_job(str(source), str(output), **options) as prepared:
        if not dry_run and prepared.rows()[1] == 0:
            summary = prepared.finish_here()
            print(f"No row is left to do, so nothing was submitted.\n{summary}")
            return 1 if summary.failed else 0
        serve.review(prepared.launch, force)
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
