"""Starting the server that a learner's `vllm serve` line describes, and measuring a server."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import httpx

from shardlab import InputError, ShardlabError, serving
from shardlab.exercises.answers import text
from shardlab.exercises.runners import shell
from shardlab.exercises.runners.vllm_calls import Call, question_about, serve_call_in
from shardlab.exercises.verdicts import NotYet
from shardlab.plumbing.secrets import redact
from shardlab.settings import Engine
from shardlab.vllm import user_flags
from shardlab.vllm.commands import grouped
from shardlab.vllm.engine_options import EngineOptions

_PLACEHOLDER = "/socket/api.sock"  # what $SOCKET holds while the line is only read
_REQUEST_TIMEOUT_S = 600
_SIZE_FLAGS = ("kv-cache-memory-bytes", "max-model-len", "max-num-batched-tokens")
_HOW_TO_WRITE_A_SIZE = (
    "vLLM reads digits without commas or spaces, and at most one letter after them: "
    "K, M and G are powers of 1,024, as in 250M. How is your value written in that form?"
)
# What vLLM says when its share is used up before the cache. On a CPU, it asks for a negative size.
_SHARE_USED_UP = (
    r"requested memory for kv \(-|leaving none for the KV cache|No available memory for the cache"
)


def _with_flag(options: EngineOptions, group: list[str]) -> EngineOptions:
    """`options`, changed by one of the learner's flags and its values."""
    try:
        return user_flags.with_flags(options, group)
    except InputError as error:
        flag, *values = group
        question = question_about("".join([flag.partition("=")[2], *values]))
        if not question and user_flags.flag_among(flag, _SIZE_FLAGS):
            question = _HOW_TO_WRITE_A_SIZE
        raise NotYet(f"{error} {question or 'Which value belongs there?'}") from error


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
    return call, reduce(_with_flag, grouped(call.flags), EngineOptions())


def client_of(socket: Path) -> httpx.Client:
    return httpx.Client(
        transport=httpx.HTTPTransport(uds=str(socket)),
        base_url="http://localhost",
        trust_env=False,
        timeout=_REQUEST_TIMEOUT_S,
    )


def failed_start(log: Path) -> NotYet:
    used_up = serving.log_lines(log, _SHARE_USED_UP)
    if used_up:
        return NotYet(
            f"The server did not start. Its log, {log}, says:\n{redact(used_up[0].strip())}\n"
            "vLLM's share of the memory is too small: nothing of it is left for the cache. "
            "Can you raise --gpu-memory-utilization, or set the cache's size in bytes instead?"
        )
    return NotYet(
        f"The server did not start. {shell.first_error(log) or shell.ending(log)}\n"
        "Does that point to one of your flags?"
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
            raise failed_start(log) from error
        with client_of(socket) as client:
            yield client
    except httpx.HTTPStatusError as error:
        raise NotYet(
            "The server started, but it refused a request with status "
            f"{error.response.status_code}: {redact(error.response.text)[:300]}\n"
            "Does that point to one of your flags?"
        ) from error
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
