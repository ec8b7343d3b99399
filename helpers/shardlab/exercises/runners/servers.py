"""Starting the server that a learner's `vllm serve` line describes, and measuring a server."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from shardlab import InputError, ShardlabError, serving
from shardlab.exercises.answers import text
from shardlab.exercises.runners.vllm_calls import Call, serve_call_in
from shardlab.exercises.verdicts import NotYet
from shardlab.settings import Engine
from shardlab.vllm import user_flags
from shardlab.vllm.engine_options import EngineOptions

_PLACEHOLDER = "/socket/api.sock"  # what $SOCKET holds while the line is only read
_REQUEST_TIMEOUT_S = 600


def read_line(answer: object, engine: Engine) -> tuple[Call, EngineOptions]:
    """The learner's call of vLLM, and the options in it."""
    line = text(answer, "your command line")
    call = serve_call_in(line, {"MODEL": engine.model, "SOCKET": _PLACEHOLDER})
    if call.model != engine.model:
        raise NotYet(
            f"Your line serves {call.model or 'no model'}, and the lab is about {engine.model}. "
            "Does $MODEL follow `vllm serve`?"
        )
    if not call.socket.parent.is_dir() and call.socket != Path(_PLACEHOLDER):
        raise NotYet(f"The folder of {call.socket} does not exist. Did you mean $SOCKET?")
    try:
        return call, user_flags.with_flags(EngineOptions(), call.flags)
    except InputError as error:
        raise NotYet(f"{error} What did the shell make of that value?") from error


def client_of(socket: Path) -> httpx.Client:
    return httpx.Client(
        transport=httpx.HTTPTransport(uds=str(socket)),
        base_url="http://localhost",
        trust_env=False,
        timeout=_REQUEST_TIMEOUT_S,
    )


@contextmanager
def running(
    call: Call, machine_flags: Sequence[str], engine: Engine, log: Path
) -> Iterator[httpx.Client]:
    """A client of the learner's server. The learner's flags come last, and so they win."""
    socket = serving.new_socket()
    # A socket of ours replaces the learner's, so that no file is left to block the next try.
    command = ["vllm", *call.positional, *machine_flags, *call.flags, "--uds", str(socket)]
    print(f"Starting your server, which takes a minute or two. Its log is {log}", flush=True)
    server = serving.start(command, engine.env(call.ranks), log=log)
    try:
        try:
            server.wait_until_ready()
        except ShardlabError as error:
            raise NotYet(f"{error}\nWhich of your flags does that point to?") from error
        with client_of(socket) as client:
            yield client
    except httpx.HTTPError as error:
        raise NotYet(
            f"The server started, but a request failed: {error}. What is in {log}?"
        ) from error
    finally:
        server.stop()


def complete(client: httpx.Client, prompt: str | list[int], tokens: int) -> None:
    request = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
    client.post("/v1/completions", json=request).raise_for_status()


def complete_together(
    client: httpx.Client, prompts: Sequence[str | list[int]], tokens: int
) -> None:
    with ThreadPoolExecutor(len(prompts)) as pool:
        requests = [pool.submit(complete, client, prompt, tokens) for prompt in prompts]
        for request in requests:
            request.result()


def metrics_page(client: httpx.Client) -> str:
    return client.get("/metrics").raise_for_status().text


def metric(page: str, name: str) -> float:
    """The sum over all replicas."""
    return sum(map(float, re.findall(rf"(?m)^vllm:{name}\b.* (\S+)$", page)))


def answering_seconds(page: str) -> float:
    """The time that the server has spent on answers, summed over all requests so far."""
    seconds = metric(page, "request_inference_time_seconds_sum")
    if not seconds:
        raise NotYet("The server's metrics are empty. Did one of your flags switch them off?")
    return seconds


def waiting_seconds(page: str) -> float:
    """The time that requests have spent in the queue, summed over all of them so far."""
    return metric(page, "request_queue_time_seconds_sum")
