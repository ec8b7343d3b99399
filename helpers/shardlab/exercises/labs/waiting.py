"""Lesson 09: meet a target for the time in the queue, judged from the server's metrics."""

import shutil
import time
from dataclasses import replace

import httpx

from shardlab.exercises.labs import servers, shell
from shardlab.exercises.labs.lab import NotYet
from shardlab.settings import Engine

USERS = 12
DEVICES = 2
LARGEST_BATCH = 8
MOST_WAITING = 0.2  # the mean time in the queue, as a share of the mean time to answer
CROWDS = (4, 8, USERS, 16, 24, 32)
# vLLM divides requests by reports of the load, which come every 0.1 s. Without a pause, it would
# divide a group by the load of the group before it.
PAUSE_S = 1
LOG = shell.LOGS / "lab-09.log"
PAGES = shell.LOGS / "metrics"  # N.txt is the /metrics page after the crowd of N


def _check_line(call: shell.Call, batch: int | None) -> None:
    ranks = call.tp * call.pp * call.replicas
    if ranks > DEVICES:
        raise NotYet(
            f"Your line takes {ranks} devices, and there are {DEVICES}. "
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
            "wait for a whole answer. What gives the service room for more requests?"
        )


def _mean_seconds(stage: str, before: str, after: str) -> float:
    name = f"request_{stage}_time_seconds_sum"
    return (servers.metric(after, name) - servers.metric(before, name)) / USERS


def _page_after(client: httpx.Client, users: int, tokens: int) -> str:
    time.sleep(PAUSE_S)
    servers.complete_together(client, [f"Story number {user}:" for user in range(users)], tokens)
    return servers.metrics_page(client)


def _waiting_time(before: str, after: str) -> str:
    waited_s = _mean_seconds("queue", before, after)
    answered_s = _mean_seconds("inference", before, after)
    if not answered_s:
        raise NotYet("The server's metrics are empty. Did one of your flags switch them off?")
    result = (
        f"By the server's metrics, {USERS} users waited {waited_s:.2f} s on average, "
        f"and their answers took {answered_s:.2f} s."
    )
    if waited_s > MOST_WAITING * answered_s:
        raise NotYet(f"{result} How can you leave more room in each batch?")
    return result


def judge(answer: object, engine: Engine) -> str:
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
