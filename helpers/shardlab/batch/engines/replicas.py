"""Sending requests to the replicas' processes in turn, and collecting their answers.

Even a single replica gets a process. That process ends with its caller, even a killed one, so
the GPUs are free for the next attempt. worker.py is the other end of the pipes.
"""

import dataclasses
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import IO, Any, cast

from shardlab import InputError, ShardlabError, hardware
from shardlab.batch.engines.layout import Replica
from shardlab.batch.notes import Notify
from shardlab.batch.request import Answer, OnReady, Request
from shardlab.plumbing import lifeline
from shardlab.plumbing.paths import private_folder
from shardlab.serving import failure

Worker = subprocess.Popen[bytes]
Inbox = queue.SimpleQueue[dict[str, Any] | Exception]

# The status of a killed process, and the same passed on by its parent as an exit status.
_KILLED_STATUSES = (-signal.SIGKILL, 256 - signal.SIGKILL)


class EngineStopped(ShardlabError):
    """A replica's process has ended before its work was done."""


def _python(replica: Replica) -> str:
    if replica.engine != "vllm":
        return sys.executable
    device = "cuda" if replica.gpus else "cpu"
    folders = hardware.vllm_folders()
    if device not in folders:
        raise InputError(
            f"No vLLM for the {device} is installed. Run make setup, or use --engine transformers."
        )
    return str(folders[device] / "python")


def _start(replica: Replica, log: IO[bytes]) -> Worker:
    python = _python(replica)
    folder = str(private_folder())
    env = replica.env()
    env.setdefault("TRITON_CACHE_DIR", f"{folder}/triton")
    env["VLLM_RPC_BASE_PATH"] = folder
    env["PATH"] = f"{Path(python).parent}{os.pathsep}{env.get('PATH', '')}"
    return lifeline.spawn(
        [python, "-P", "-m", f"{__package__}.worker"],
        os.getpid(),
        folder,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
    )


def _json_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _send(
    workers: list[Worker], replicas: list[Replica], requests: Iterator[Request], inbox: Inbox
) -> None:
    """Send each worker its settings, and then its share of the requests."""
    pipes = [cast(IO[bytes], worker.stdin) for worker in workers]
    try:
        for pipe, replica in zip(pipes, replicas, strict=True):
            pipe.write(_json_line(dataclasses.asdict(replica)))
            pipe.flush()
        for pipe, request in zip(cycle(pipes), requests):
            pipe.write(_json_line([request.row, request.prompt, request.options]))
    except BrokenPipeError:  # The worker has ended, which `_receive` reports.
        pass
    except Exception as error:
        inbox.put(error)
    finally:
        for pipe in pipes:
            with suppress(OSError):
                pipe.close()


def _receive(worker: Worker, inbox: Inbox, log: Path) -> None:
    """Pass on a worker's messages, and an error if the worker ends before it is done."""
    with cast(IO[bytes], worker.stdout) as pipe:
        for line in pipe:
            try:
                message = json.loads(line)
            except ValueError:  # a line cut short by the worker's end
                continue
            inbox.put(message)
            if "done" in message:
                return
    problem = "The engine stopped."
    if worker.wait() in _KILLED_STATUSES:
        problem += (
            " It was killed, which usually means a lack of main memory: "
            "ask for more, or lower --batch-tokens."
        )
    inbox.put(EngineStopped(str(failure(problem, log))))


def _fatal_error(message: dict[str, Any], log: Path) -> ShardlabError:
    if message["is_module_missing"]:
        advice = "`make setup` installs the engines."
    else:
        advice = f"The whole log is {log}"
    return EngineStopped(f"The engine stopped: {message['fatal']}\n{advice}")


def _answers_in(
    inbox: Inbox, running_workers: int, log: Path, notify: Notify, on_ready: OnReady
) -> Iterator[Answer]:
    while running_workers:
        message = inbox.get()
        if isinstance(message, Exception):
            raise message
        if "fatal" in message:
            raise _fatal_error(message, log)
        if "refused" in message:
            raise InputError(message["refused"])
        if "ready" in message:
            on_ready(message["ready"])
        elif "note" in message:
            notify(message["note"])
        elif "done" in message:
            running_workers -= 1
        else:
            yield message


def answers(
    replicas: list[Replica],
    requests: Iterator[Request],
    log: Path,
    notify: Notify,
    on_ready: OnReady,
) -> Generator[Answer, None, None]:
    inbox = Inbox()
    workers: list[Worker] = []
    try:
        with log.open("wb") as file:
            for replica in replicas:
                workers.append(_start(replica, file))
        sender_arguments = [workers, replicas, requests, inbox]
        threading.Thread(target=_send, args=sender_arguments, daemon=True).start()
        for worker in workers:
            threading.Thread(target=_receive, args=[worker, inbox, log], daemon=True).start()
        yield from _answers_in(inbox, len(workers), log, notify, on_ready)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.wait()
