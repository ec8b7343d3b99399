"""The checks of lesson 14: Why is my server slow?"""

import re
import shlex

import httpx

from shardlab import InputError, ShardlabError
from shardlab.cluster import Cluster, for_labs
from shardlab.exercises.answers import parts, shell_words, text
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.lesson_14_why_is_my_server_slow import slow_service
from shardlab.exercises.lesson_14_why_is_my_server_slow.slow_service import (
    CAUSES,
    LOG,
    USERS,
    VARIABLE,
    Cause,
    Run,
)
from shardlab.exercises.runners import servers, shell
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "requests-that-fit": Exercise(
        right=50,
        praise="50 requests of 1,200 tokens fit. Further requests wait in the queue.",
        mistakes=[
            (203, "That many prompts fit. How many tokens does a request hold when it ends?"),
            (67, "That many answers fit. The prompts stay in the cache too."),
            (
                7,
                "That is safe for requests of 8,192 tokens, but yours are shorter. "
                "A request takes only the blocks that it needs.",
            ),
            (51, "The last request would not fit whole. Round down."),
            (61_008 / 1200, "The limit is a whole number of requests. Which way must you round?"),
        ],
        hint="Find the tokens that one request holds at its end. How many such requests fit?",
    ),
}


# The lab: a two-node job that answers slowly, for a reason not shown. Name it, and cure it.

LAB = "slow-job"
CURED_LOG = shell.LOGS / "cured-job.log"
_MOST_WAITING = 0.5  # the time in the queue, as a fraction of the time to answer
_MOST_SLOW_MB = 25  # PP sends 8 MB for this load, and TP over 100
_BATCH_LIMIT = CAUSES["batch limit"].cures
_OF_LIBRARIES = ("VLLM_", "GLOO_", "NCCL_", "OMP_", "TORCH")  # how their variables begin
_CURES_NOTHING = "gpu.memory.utilization|max.model.len"  # the cache has a fixed size here


def _cannot_help(words: list[str], cause: Cause) -> bool:
    """Whether we know that no setting here touches the cause. Any other setting gets its run."""
    known = "|".join([_CURES_NOTHING, *(other.cures for other in CAUSES.values())])
    for word in words:
        is_setting = word.startswith("-") or VARIABLE.fullmatch(word)
        if is_setting and (re.search(cause.cures, word) or not re.search(known, word)):
            return False
    return True


def _check_variables(words: list[str]) -> None:
    script = slow_service.SCRIPT.read_text()
    for word in filter(VARIABLE.fullmatch, words):
        name = word.partition("=")[0]
        if not name.startswith(_OF_LIBRARIES) and not re.search(rf"\b{name}\b", script):
            raise NotYet(
                f"serve.sbatch has no setting {name}, and vLLM's own variables begin with VLLM_. "
                "Do you mean a flag of `vllm serve`?"
            )


def _words_of(cure: object, cause: Cause) -> list[str]:
    words = shell_words(cure, "your variables and flags")
    first = next((word for word in words if not VARIABLE.fullmatch(word)), "-")
    if not first.startswith("-"):
        raise NotYet(
            f"{first!r} is neither NAME=VALUE nor a flag. A flag begins with --, and a variable's "
            "name is in capitals. Which of the two do you mean?"
        )
    _check_variables(words)
    if _cannot_help(words, cause):
        if cause is CAUSES["small cache"] and re.search(_BATCH_LIMIT, " ".join(words)):
            raise NotYet(
                "Your name is right. A lower --max-num-seqs can stop the preemptions, but the "
                f"other users then wait. What lets all {USERS} run at once?"
            )
        raise NotYet(
            "Your name is right, but your cure does not change what causes it. "
            f"Which setting in {LOG} leads to it?"
        )
    return words


def _check_cured(run: Run) -> None:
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
    waiting = servers.waiting_seconds(run.page) / servers.answering_seconds(run.page)
    if waiting > _MOST_WAITING:
        raise NotYet(
            f"{result} Users still waited in the queue for {waiting:.1f} times as long as their "
            f"answers took. What lets all {USERS} run at once?"
        )


def judge_lab(answer: object, site: Cluster) -> str:
    named, cure = parts(answer, "cause", "cure")
    if not slow_service.puzzles:
        raise InputError("There is no slow job yet. Run the cell that calls slow_job(site).")
    name, slow = slow_service.puzzles[-1]
    named = text(named, "the cause").strip().lower()
    if named not in CAUSES:
        raise NotYet(f"The check does not know {named!r}. Is it one of: {', '.join(CAUSES)}?")
    if named != name:
        raise NotYet(f"{named!r} is not the cause here. {CAUSES[named].question}")
    words = _words_of(cure, CAUSES[name])
    for_labs.check_open(site)
    try:
        job = slow_service.submit(site, shlex.split(CAUSES[name].settings) + words)
        cured = slow_service.measure(site, job, CURED_LOG)
    except (ShardlabError, httpx.HTTPError) as error:
        raise NotYet(
            f"With your cure, the job failed. {error}\nWhich of your settings does that point to?"
        ) from error
    _check_cured(cured)
    return (
        f"The cause was: {name}. The answers now take {cured.seconds:.0f} s in place of "
        f"{slow.seconds:.0f} s."
    )
