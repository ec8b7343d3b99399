"""Local processes that take the place of jobs where there is no Slurm."""

import math
import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardlab import InputError, serving
from shardlab.cluster.job import Job
from shardlab.cluster.slurm import QueueEntry
from shardlab.cluster.states import Ready
from shardlab.vllm import commands

NODES = 2
LOOPBACK = "127.0.0.1"
READY_TIMEOUT_S = 1800  # as in serve.sbatch


class LocalJob(Job):
    """Commands that run here and end together, each under its log's name. The first is the log."""

    def __init__(self, commands: Mapping[str, Sequence[str]], env: Mapping[str, str]) -> None:
        first_log = next(iter(commands))
        super().__init__("local", Path(first_log), env)
        self._started = time.monotonic()
        self._parts = [serving.start(command, env, log=log) for log, command in commands.items()]

    def _state(self) -> QueueEntry:
        exit_statuses = [part.wait() for part in self._parts if not part.running]
        if not exit_statuses:
            return QueueEntry("RUNNING")
        return QueueEntry("FAILED" if any(exit_statuses) else "COMPLETED")

    def wait(self, poll_s: float = 2) -> str:
        state = super().wait(poll_s)
        self.cancel()
        return state

    def cancel(self, timeout_s: float = 120) -> None:
        if not self.seconds:
            self.seconds = time.monotonic() - self._started
        self._closed = True
        for part in self._parts:
            part.stop()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


class LocalServer(LocalJob):
    """The ranks that serve.sbatch would start on two nodes, as two processes here."""

    def __init__(self, model_and_flags: Sequence[str], env: Mapping[str, str]) -> None:
        port = _free_port()
        api_socket = os.fspath(serving.new_socket())
        serve = ["vllm", "serve", *model_and_flags, *commands.parallel_flags(pp=NODES)]
        head = [*serve, *commands.node_flags(NODES, 0, LOOPBACK, port), "--uds", api_socket]
        worker = [*serve, *commands.node_flags(NODES, 1, LOOPBACK, port)]
        super().__init__({"serve-local.log": head, "serve-local-rank1.log": worker}, env)

    @classmethod
    def for_sbatch(cls, command: Sequence[str], env: Mapping[str, str]) -> "LocalServer":
        """The server of `sbatch [options] serve.sbatch MODEL [flags]`."""
        for index, word in enumerate(command):
            if Path(word).name == "serve.sbatch":
                return cls(command[index + 1 :], env)
        raise InputError(
            "There is no Slurm here, so only serve.sbatch can be submitted. "
            "Run another script on a cluster, with SUBMIT = True."
        )

    @property
    def on_head(self) -> list[str]:
        """No words, since the socket is on this machine."""
        self._ready()  # raises unless it is ready, as on a cluster
        return []

    def wait_until_ready(self, timeout_s: float = math.inf, poll_s: float = 5) -> None:
        head, worker = self._parts
        head.wait_until_ready(min(timeout_s, READY_TIMEOUT_S), also=[worker])
        self._start_up.ready = Ready("localhost", str(head.socket))
