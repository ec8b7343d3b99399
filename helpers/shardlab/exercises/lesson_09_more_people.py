"""The checks of lesson 09: How do I serve more people?"""

import shutil
import time
from dataclasses import replace

import httpx

from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import servers, shell
from shardlab.exercises.runners.vllm_calls import Call
from shardlab.exercises.verdicts import NotYet
from shardlab.settings import Engine
from shardlab.vllm import user_flags

EXERCISES = {
    "cache-by-layout": Exercise(
        right=[16, 46, 61],
        praise="Going from four copies of the weights to two nearly triples the cache.",
        mistakes=[
            ([4, 23, 61], "That is the cache of one replica. Multiply by how many there are."),
            ([4, 11.5, 15.25], "That is the cache on one GPU. There are four."),
            ([61, 46, 16], "Right figures, in the opposite order. Four replicas come first."),
            (
                [16, 16, 16],
                "A pair holds one copy of the weights between its two GPUs, not one on each.",
            ),
        ],
        hint=(
            "Give a list of three numbers. "
            "From the four GPUs' 76 GiB, take the weights once for each replica."
        ),
        tolerance=0.02,
    ),
    "class-of-30": Exercise(
        right=4,
        praise=(
            "Each replica holds eight such conversations, or more short ones. "
            "(One pair of GPUs would also be enough.)"
        ),
        mistakes=[
            (3, "Three replicas hold 24 conversations, so six people wait. Round up."),
            (30 / 8, "Nearly. A number of replicas is a whole number, so round up."),
            (8, "That is how many conversations one replica holds. How many replicas hold 30?"),
            (
                30,
                "A replica answers many people at once. "
                "How many conversations does its cache hold?",
            ),
        ],
        hint="First count the whole conversations that fit in one cache. Replicas are whole too.",
    ),
}


# The lab: meet a target for the time in the queue, judged from the server's metrics.

LAB = "waiting-time"
USERS = 12
DEVICES = 2
LARGEST_BATCH = 8
MOST_WAITING = 0.2  # the mean time in the queue, as a fraction of the mean time to answer
CROWDS = (4, 8, USERS, 16, 24, 32)
# vLLM divides requests by reports of the load, which come every 0.1 s. Without a pause, it would
# divide a group by the load of the group before it.
PAUSE_S = 1
LOG = shell.LOGS / "lab-09.log"
PAGES = shell.LOGS / "metrics"  # N.txt is the /metrics page after the crowd of N


def _about_other_flags(call: Call) -> str:
    """A learner may invent a flag, such as --replicas, and expect it to count."""
    counted = ["uds", "model", "max-num-seqs", "data-parallel-size"]
    names = [word.partition("=")[0] for word in call.flags if word.startswith("--")]
    others = [name for name in names if not user_flags.flag_among(name, counted)]
    return f"No engine is added by {', '.join(others)}. " if others else ""


def _check_line(call: Call, batch: int | None) -> None:
    if call.ranks > DEVICES:
        raise NotYet(
            f"Your line takes {call.ranks} devices, and there are {DEVICES}. "
            "Which parallel size can you lower?"
        )
    if batch is None or batch > LARGEST_BATCH:
        raise NotYet(
            f"In this lab, an engine may run at most {LARGEST_BATCH} requests at once. "
            "Which flag says so?"
        )
    if call.pp * call.tp > 1:
        raise NotYet(
            "Your line splits one engine over both devices, and it still runs only "
            f"{batch} requests at once. Is the trouble a large model, or a queue?"
        )
    running = call.replicas * batch
    if (USERS - running) / USERS > MOST_WAITING:
        raise NotYet(
            f"By calculation, {running} requests run at once, so {USERS - running} of the {USERS} "
            f"wait for a whole answer. {_about_other_flags(call)}"
            "What gives the service room for more requests?"
        )


def _page_after(client: httpx.Client, users: int, tokens: int) -> str:
    time.sleep(PAUSE_S)
    servers.complete_together(client, [f"Story number {user}:" for user in range(users)], tokens)
    return servers.metrics_page(client)


def _waiting_time(before: str, after: str) -> str:
    waited_s = (servers.waiting_seconds(after) - servers.waiting_seconds(before)) / USERS
    answered_s = (servers.answering_seconds(after) - servers.answering_seconds(before)) / USERS
    result = (
        f"By the server's metrics, {USERS} users waited {waited_s:.2f} s on average, "
        f"and their answers took {answered_s:.2f} s."
    )
    if waited_s > MOST_WAITING * answered_s:
        raise NotYet(f"{result} How can you leave more room in each batch?")
    return result


def judge_lab(answer: object, engine: Engine) -> str:
    call, options = servers.read_line(answer, engine)
    _check_line(call, options.max_num_seqs)
    # vLLM would start an API server for each replica, which is slow on two cores.
    machine = [*replace(engine.vllm_options(), max_num_seqs=None).flags(), "--api-server-count=1"]
    tokens = 256 if engine.device == "cuda" else 24

    with servers.running(call, machine, engine, LOG) as client:
        print(f"Sending groups of up to {max(CROWDS)} users.", flush=True)
        page = _page_after(client, DEVICES, 1)  # the warm-up
        pages = {0: page}
        for users in CROWDS:
            before = page
            page = _page_after(client, users, tokens)
            pages[users] = page
            if users == USERS:
                result = _waiting_time(before, page)

    shutil.rmtree(PAGES, ignore_errors=True)
    PAGES.mkdir()
    for users, page in pages.items():
        (PAGES / f"{users}.txt").write_text(page)
    return f"{result} The pages of metrics are in {PAGES}."
