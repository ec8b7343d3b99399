"""The colleague's job of lesson 14: what can make it slow, and running it under load."""

import contextlib
import io
import random
import re
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError, hub
from shardlab.cluster import Cluster, Job, for_labs
from shardlab.exercises.runners import servers, shell
from shardlab.plumbing.paths import COURSE

USERS = 16
PROMPT_TOKENS = 120
ANSWER_TOKENS = 40  # so each request starts in one block of the cache, and grows into a second
SLOW_NETWORK = "eth1"
SCRIPT = COURSE / "slurm/serve.sbatch"
LOG = shell.LOGS / "slow-job.log"
METRICS = shell.LOGS / "slow-job.metrics"
VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*=[^,]*")


@dataclass(frozen=True)
class Cause:
    """One way in which the job is made slow."""

    settings: str  # variables and flags, in the form of a learner's cure
    question: str
    cures: str  # a pattern for the settings that can change it


CAUSES = {
    "small cache": Cause(
        "--kv-cache-memory-bytes 21300000",
        "What does vllm:num_preemptions_total show, and how full is the cache in the log?",
        "kv.cache|dtype|blocks.override",
    ),
    "batch limit": Cause(
        "--max-num-seqs 2",
        "In the log's reports, how many requests run while others wait, and how full is the cache?",
        "max.num.seqs",
    ),
    "network": Cause(
        f"FABRIC={SLOW_NETWORK} --tensor-parallel-size 2 --pipeline-parallel-size 1",
        "At the start of the log, which interface does each rank name, and what is the layout?",
        r"FABRIC|parallel.size|-[tp]p\b",
    ),
}


@dataclass(frozen=True)
class Run:
    """What was measured while the job answered all users."""

    seconds: float
    page: str  # of metrics
    slow_mb: float  # sent over the slow network


puzzles: list[tuple[str, Run]] = []  # the latest cause and its run, if there is one


def _sent_on_slow_network(site: Cluster, job: Job) -> float:
    """In MB, by the first node, since the practice cluster started."""
    if site.kind != "practice":
        return 0
    counters = for_labs.run_on_node(site, job, "node1", ["cat", "/proc/net/dev"])
    row = re.search(rf"{SLOW_NETWORK}:(.*)", counters)
    return int(row[1].split()[8]) / 1e6 if row else 0


def submit(site: Cluster, words: list[str]) -> Job:
    """Submit the job with these variables and flags."""
    variables = dict(word.split("=", 1) for word in words if VARIABLE.fullmatch(word))
    flags = [word for word in words if not VARIABLE.fullmatch(word)]
    exported = "".join(f",{name}={value}" for name, value in variables.items())
    command = ["sbatch", "--nodes=2", f"--export=ALL,VLLM_LOG_STATS_INTERVAL=1{exported}"]
    command += [str(SCRIPT), str(hub.fetch(hub.SPLIT_MODEL))]
    return site.submit([*command, *site.flags, "--dtype", "float32", *flags])


def measure(site: Cluster, job: Job, log: Path) -> Run:
    """Send the users' requests to the job, and end it."""
    shell.LOGS.mkdir(exist_ok=True)
    prompts = [[user + 1] * PROMPT_TOKENS for user in range(USERS)]  # no two share a prefix
    print("The job is starting, which takes a minute or two.", flush=True)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            job.wait_until_ready(poll_s=for_labs.poll_s(site))
        with servers.client_of(job.connect()) as client:
            sent_before = _sent_on_slow_network(site, job)
            started = time.monotonic()
            servers.complete_together(client, prompts, ANSWER_TOKENS)
            seconds = time.monotonic() - started
            page = servers.metrics_page(client)
        return Run(seconds, page, _sent_on_slow_network(site, job) - sent_before)
    finally:
        with contextlib.suppress(FileNotFoundError):  # it was interrupted in the queue
            shutil.copyfile(job.log, log)
        job.cancel()


def _has_slow_network(site: Cluster) -> bool:
    if site.kind != "practice":
        return False
    with contextlib.redirect_stdout(io.StringIO()):
        return SLOW_NETWORK in site.run(["srun", "ip", "-brief", "-4", "address"])


def _with_cause(cause: str, site: Cluster) -> None:
    puzzles.clear()
    with contextlib.redirect_stdout(io.StringIO()):  # the command would show the cause
        job = submit(site, shlex.split(CAUSES[cause].settings))
    run = measure(site, job, LOG)
    METRICS.write_text(run.page)
    puzzles.append((cause, run))
    print(
        f"{USERS} users got their answers after {run.seconds:.0f} s, and the job has ended.\n"
        f"Its log is {LOG}, and its page of metrics is {METRICS}"
    )


def slow_job(site: Cluster) -> None:
    """The case for lesson 14's lab: run a colleague's slow job, and keep its log and metrics.

    Each call chooses the cause at random. `check("slow-job", ...)` judges the latest.

    Args:
        site: The practice cluster, from `cluster.connect(settings)`. The real one is refused.
    """
    if site.kind == "slurm":
        raise InputError("This lab needs the practice cluster. Use: cluster.connect(settings)")
    causes = [name for name in CAUSES if name != "network" or _has_slow_network(site)]
    _with_cause(random.choice(causes), site)
