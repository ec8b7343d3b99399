"""Lesson 13: a two-node job that answers slowly, for a reason not shown. Name it, and cure it."""

import contextlib
import io
import random
import re
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from shardlab import InputError, ShardlabError, cluster, hub
from shardlab.cluster import Cluster, Job
from shardlab.exercises.labs import servers, shell
from shardlab.exercises.labs.lab import NotYet, parts, text
from shardlab.plumbing.paths import COURSE

USERS = 16
PROMPT_TOKENS = 120
ANSWER_TOKENS = 40  # so each request starts in one block of the cache, and grows into a second
SLOW_NETWORK = "eth1"
LOG = shell.LOGS / "slow-job.log"
METRICS = shell.LOGS / "slow-job.metrics"
CURED_LOG = shell.LOGS / "cured-job.log"
_MOST_WAITING = 0.5  # the time in the queue, as a share of the time to answer
_MOST_SLOW_MB = 25  # PP sends 8 MB for this load, and TP over 100
_CURES_NOTHING = "gpu.memory.utilization|max.model.len"  # the cache has a fixed size here
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*=[^,]*")


@dataclass(frozen=True)
class _Cause:
    settings: str  # variables and flags, in the form of a learner's cure
    question: str
    cures: str  # a pattern for the settings that can change it


CAUSES = {
    "small cache": _Cause(
        "--kv-cache-memory-bytes 21300000",
        "What does vllm:num_preemptions_total show, and how full is the cache in the log?",
        "kv.cache|dtype|blocks.override",
    ),
    "batch limit": _Cause(
        "--max-num-seqs 2",
        "In the log's reports, how many requests run while others wait, and how full is the cache?",
        "max.num.seqs",
    ),
    "network": _Cause(
        f"FABRIC={SLOW_NETWORK} --tensor-parallel-size 2 --pipeline-parallel-size 1",
        "At the start of the log, which interface does each rank name, and what is the layout?",
        r"FABRIC|parallel.size|-[tp]p\b",
    ),
}


@dataclass(frozen=True)
class _Run:
    seconds: float
    page: str  # of metrics
    slow_mb: float  # sent over the slow network


_puzzles: list[tuple[str, _Run]] = []  # the latest cause and its run, if there is one


def _sent_on_slow_network(site: Cluster, job: Job) -> float:
    """In MB, by the first node, since the practice cluster started."""
    if site.kind != "practice":
        return 0
    counters = cluster.run_on_node(site, job, "node1", ["cat", "/proc/net/dev"])
    row = re.search(rf"{SLOW_NETWORK}:(.*)", counters)
    return int(row[1].split()[8]) / 1e6 if row else 0


def _submit(site: Cluster, words: list[str]) -> Job:
    variables = dict(word.split("=", 1) for word in words if _VARIABLE.fullmatch(word))
    flags = [word for word in words if not _VARIABLE.fullmatch(word)]
    exported = "".join(f",{name}={value}" for name, value in variables.items())
    command = ["sbatch", "--nodes=2", f"--export=ALL,VLLM_LOG_STATS_INTERVAL=1{exported}"]
    command += [str(COURSE / "slurm/serve.sbatch"), str(hub.fetch(hub.SPLIT_MODEL))]
    return site.submit([*command, *site.flags, "--dtype", "float32", *flags])


def _measure(site: Cluster, job: Job, log: Path) -> _Run:
    """Send the users' requests to the job, and end it."""
    shell.LOGS.mkdir(exist_ok=True)
    prompts = [[user + 1] * PROMPT_TOKENS for user in range(USERS)]  # no two share a prefix
    print("The job is starting, which takes a minute or two.", flush=True)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            job.wait_until_ready(poll_s=cluster.poll_s(site))
        with servers.client_of(job.connect()) as client:
            sent_before = _sent_on_slow_network(site, job)
            started = time.monotonic()
            servers.complete_together(client, prompts, ANSWER_TOKENS)
            seconds = time.monotonic() - started
            page = servers.metrics_page(client)
        return _Run(seconds, page, _sent_on_slow_network(site, job) - sent_before)
    finally:
        with contextlib.suppress(FileNotFoundError):  # it was interrupted in the queue
            shutil.copyfile(job.log, log)
        job.cancel()


def _has_slow_network(site: Cluster) -> bool:
    if site.kind != "practice":
        return False
    with contextlib.redirect_stdout(io.StringIO()):
        return SLOW_NETWORK in site.run(["srun", "ip", "-brief", "-4", "address"])


def with_cause(cause: str, site: Cluster) -> None:
    _puzzles.clear()
    with contextlib.redirect_stdout(io.StringIO()):  # the command would show the cause
        job = _submit(site, shlex.split(CAUSES[cause].settings))
    run = _measure(site, job, LOG)
    METRICS.write_text(run.page)
    _puzzles.append((cause, run))
    print(
        f"{USERS} users got their answers after {run.seconds:.0f} s, and the job has ended.\n"
        f"Its log is {LOG}, and its page of metrics is {METRICS}"
    )


def slow_job(site: Cluster) -> None:
    """Run a colleague's job, which is slow for a reason chosen at random, and keep its records."""
    if site.kind == "slurm":
        raise InputError("This lab needs the practice cluster. Use: cluster.connect(settings)")
    causes = [name for name in CAUSES if name != "network" or _has_slow_network(site)]
    with_cause(random.choice(causes), site)


def _cannot_help(words: list[str], cause: _Cause) -> bool:
    """Whether we know that no setting here touches the cause. Any other setting gets its run."""
    known = "|".join([_CURES_NOTHING, *(other.cures for other in CAUSES.values())])
    for word in words:
        is_setting = word.startswith("-") or _VARIABLE.fullmatch(word)
        if is_setting and (re.search(cause.cures, word) or not re.search(known, word)):
            return False
    return True


def _words_of(cure: object, cause: _Cause) -> list[str]:
    line = text(cure, "your variables and flags")
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise NotYet(f"The cure cannot be read: {error}. Is every quote closed?") from error
    first = next((word for word in words if not _VARIABLE.fullmatch(word)), "-")
    if not first.startswith("-"):
        raise NotYet(f"{first!r} is neither NAME=VALUE nor a flag. What do you want to change?")
    if _cannot_help(words, cause):
        raise NotYet(
            "Your name is right, but your cure does not change what causes it. "
            f"Which setting in {LOG} leads to it?"
        )
    return words


def _check_cured(run: _Run) -> None:
    result = f"The answers now took {run.seconds:.0f} s, and the new log is {CURED_LOG}."
    if run.slow_mb > _MOST_SLOW_MB:
        raise NotYet(
            f"{result} The job still sent {run.slow_mb:.0f} MB over the slow network. "
            "Which network is faster, and which layout sends less?"
        )
    preemptions = servers.metric(run.page, "num_preemptions_total")
    if preemptions:
        raise NotYet(
            f"{result} There were still {preemptions:.0f} preemptions. "
            f"How many tokens must the cache hold for {USERS} users, in whole blocks?"
        )
    answering_s = servers.metric(run.page, "request_inference_time_seconds_sum")
    if not answering_s:
        raise NotYet("The server's metrics are empty. Did one of your flags switch them off?")
    waiting = servers.metric(run.page, "request_queue_time_seconds_sum") / answering_s
    if waiting > _MOST_WAITING:
        raise NotYet(
            f"{result} Users still waited in the queue for {waiting:.1f} times as long as their "
            f"answers took. What lets all {USERS} run at once?"
        )


def judge(answer: object, site: Cluster) -> str:
    named, cure = parts(answer, "cause", "cure")
    if not _puzzles:
        raise InputError("There is no slow job yet. Run the cell that calls slow_job(site).")
    name, slow = _puzzles[-1]
    named = text(named, "the cause").strip().lower()
    if named not in CAUSES:
        raise NotYet(f"The check does not know {named!r}. Is it one of: {', '.join(CAUSES)}?")
    if named != name:
        raise NotYet(f"{named!r} is not the cause here. {CAUSES[named].question}")
    words = _words_of(cure, CAUSES[name])
    cluster.check_open(site)
    try:
        job = _submit(site, shlex.split(CAUSES[name].settings) + words)
        cured = _measure(site, job, CURED_LOG)
    except (ShardlabError, httpx.HTTPError) as error:
        raise NotYet(
            f"With your cure, the job failed. {error}\nWhich of your settings does that point to?"
        ) from error
    _check_cured(cured)
    return (
        f"The cause was: {name}. The answers now take {cured.seconds:.0f} s in place of "
        f"{slow.seconds:.0f} s."
    )
