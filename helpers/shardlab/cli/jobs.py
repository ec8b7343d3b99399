"""`shardlab site`, `script`, `serve`, `status` and `stop`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardlab import InputError
from shardlab.cli.common import (
    Commands,
    Parser,
    expert_parallel_option,
    planner_options,
    revision_option,
)

if TYPE_CHECKING:
    from shardlab.cluster import Job
    from shardlab.cluster.launch import Launch


def _site(name: str | None, draft: bool, partition: str | None) -> None:
    from shardlab import sites

    if draft:
        from shardlab.cluster import site_draft

        print(site_draft.draft_site(partition), end="")
    elif name:
        sites.load(name)
        print(sites.text_of(sites.find(name)), end="")
    else:
        print(f"Sites: {', '.join(sites.known())}\nYour own go in {sites.own_folder()}")


def review(launch: "Launch", force: bool) -> None:
    """Print the doubts about a job, and refuse one that seems bound to fail."""
    print(launch.doubts, end="", file=sys.stderr)
    if launch.certain_failure and not force:
        raise InputError(f"{launch.certain_failure} Change it, or add --force.")


def _script(fetch: bool = False, acceptance: bool = False, **options: Any) -> None:
    from shardlab.cluster import scripts
    from shardlab.cluster.launch import prepare
    from shardlab.cluster.scripts.acceptance import ACCEPTANCE_NODES, acceptance_script
    from shardlab.cluster.scripts.fetch import fetch_script

    if acceptance:
        options.setdefault("nodes", ACCEPTANCE_NODES)
    launch = prepare(**options)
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
    print(text, end="")


def _print_summary(launch: "Launch") -> None:
    revision = f" at revision {launch.revision}" if launch.revision else ""
    print(f"{launch.model}{revision}\n{launch}")
    plan = launch.layout.plan
    if plan:
        capacity = f"{plan.requests:.1f} requests of {plan.max_model_len:,} tokens"
        if launch.layout.replicas > 1:
            capacity += " in each replica"
        print(f"Calculated: room for {capacity}.")


def _await_server(job: "Job", launch: "Launch") -> None:
    from shardlab.cluster import reaching, servers
    from shardlab.cluster.job_progress import next_steps

    try:
        servers.follow(job, launch.site.poll_s)
    except KeyboardInterrupt:
        print(f"\nJob {job.id} goes on, and is charged. {next_steps(job.id)}")
        raise
    print(f"Talk to it here:  shardlab chat {job.id}")
    print(f"Or on your laptop: {reaching.ssh_command(job)}")


def _serve(
    force: bool = False, no_wait: bool = False, dry_run: bool = False, **options: Any
) -> None:
    from shardlab.cluster import servers
    from shardlab.cluster.job_progress import next_steps
    from shardlab.cluster.launch import prepare

    launch = prepare(**options)
    review(launch, force)
    _print_summary(launch)
    if dry_run:
        print(
            "Nothing was submitted. "
            "The account, the model's files and the image have not been checked."
        )
        return
    job = servers.submit(launch, force)
    print(f"Submitted job {job.id}. Its log is {job.log}", flush=True)
    if not no_wait:
        _await_server(job, launch)
    print(next_steps(job.id))


def _status(job: str | None) -> None:
    from shardlab.batch.job import status
    from shardlab.cluster import servers
    from shardlab.cluster.job_progress import ending

    reports = [servers.report(server) for server in servers.running() if job in (None, server.id)]
    for batch, queued in status.active():
        if job in (None, batch.id):
            reports.append(batch.report(queued.tasks))
    if reports:
        print("\n".join(reports))
        return
    ended = [
        batch
        for batch in status.submitted()
        if job in (None, batch.id) and Path(batch.folder).is_dir()  # or nothing is left to report
    ]
    if ended:
        print(ended[-1].ending())
    if not job:
        print("You have no server running.")
    elif not ended:
        print(f"Job {job} is not one of your running servers.")
    last = servers.last()
    if last and job in (None, last.id):
        print(f"The last was job {last.id}. {ending(last.log)}")


def _stop(job: str | None, everything: bool) -> None:
    from shardlab.batch.job import status
    from shardlab.cluster import servers

    batches = {batch.id: queued for batch, queued in status.active()}
    if job in batches:
        batches.pop(job).cancel()
        print(f"Job {job} is cancelled. Its answers are kept, and the same command continues.")
        if not everything:
            return
    for number in batches:
        print(f"A job of shardlab batch goes on. End it with: shardlab stop {number}")
    running = servers.running()
    if not running and (everything or not job):
        print("You have no server running.")
        return
    for server in running if everything else [servers.choose(running, job)]:
        server.cancel()
        print(f"Job {server.id} has ended, and its GPUs are free.")


def _add_layout_options(parser: Parser) -> None:
    title = "the layout (default: the fewest GPUs that the planner finds enough)"
    add = parser.add_argument_group(title).add_argument
    add("--nodes", type=int, metavar="N")
    add("--gpus-per-node", type=int, metavar="N", help="default with --nodes: all of them")
    add(
        "--tp",
        "--tensor-parallel-size",
        type=int,
        metavar="N",
        help="the other GPUs become pipeline stages",
    )
    add(
        "--replicas",
        type=int,
        metavar="N",
        help="copies of the model behind the one socket (default: 1)",
    )
    expert_parallel_option(add)
    add("--backend", metavar="native|ray", help="default: native")
    planner_options(add)
    add(
        "--idle-minutes",
        type=float,
        metavar="N",
        help="end the job after this long without a request",
    )


def add_site_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("in place of the site file's values").add_argument
    for option in ("--account", "--partition", "--qos", "--reservation", "--gpu"):
        add(option, metavar="NAME")
    add("--gpu-memory", type=float, metavar="GIB", help="the GPU's visible memory, if unusual")
    add("--time", metavar="HH:MM:SS")
    add("--runtime", metavar="NAME", help="venv, apptainer, singularity or shifter")
    add("--image", metavar="FILE", help="a container image with vLLM")
    add("--venv", metavar="DIR", help="a virtual environment with vLLM")
    add("--scratch", metavar="DIR", help="for models and caches")


def _launch_parser(commands: Commands, name: str, summary: str) -> Parser:
    parser = commands.add_parser(
        name,
        help=summary,
        argument_default=argparse.SUPPRESS,
        usage=f"shardlab {name} MODEL --site NAME [options] [-- flags for vllm serve]",
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a Hub id, a folder, or a built-in name such as Llama-3.1-70B",
    )
    revision_option(parser.add_argument)
    parser.add_argument(
        "--site",
        metavar="NAME",
        help="see shardlab site; or a .toml file (default: $SHARDLAB_SITE)",
    )
    _add_layout_options(parser)
    add_site_options(parser)
    return parser


def add_to(commands: Commands) -> None:
    site = commands.add_parser("site", help="list the sites, check and print one, or draft yours")
    site.set_defaults(run=_site)
    site.add_argument("name", nargs="?", metavar="NAME")
    site.add_argument(
        "--draft", action="store_true", help="print a site file for this cluster, from sinfo"
    )
    site.add_argument(
        "--partition", metavar="NAME", help="for --draft (default: the one with the most GPUs)"
    )

    script = _launch_parser(commands, "script", "print a job script for a model and a site")
    script.set_defaults(run=_script)
    script.add_argument(
        "--fetch", action="store_true", help="print the script that downloads its image and model"
    )
    script.add_argument(
        "--acceptance",
        action="store_true",
        help="print a job that tests the network and the model's speed (default: on two nodes)",
    )

    serve = _launch_parser(commands, "serve", "plan, submit, and wait until the server is ready")
    serve.set_defaults(run=_serve)
    serve.add_argument(
        "--dry-run", action="store_true", help="show the layout and the cost, and submit nothing"
    )
    serve.add_argument("--no-wait", action="store_true", help="return once the job is queued")
    serve.add_argument("--force", action="store_true", help="submit even if it seems bound to fail")

    status = commands.add_parser(
        "status", help="show your servers and batches, or why the last ended"
    )
    status.set_defaults(run=_status)
    status.add_argument("job", nargs="?", metavar="JOB", help="its number (default: all)")
    stop = commands.add_parser("stop", help="end a server or a batch, and give its GPUs back")
    stop.set_defaults(run=_stop)
    stop.add_argument(
        "job", nargs="?", metavar="JOB", help="its number; without one, your only server"
    )
    stop.add_argument(
        "--all", dest="everything", action="store_true", help="all your servers, but no batch"
    )
