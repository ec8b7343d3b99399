"""Reaching a job's socket from another node without SSH, with `plumbing.relay` over srun."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError, ShardlabError, serving
from shardlab.plumbing import lifeline

START_TIMEOUT_S = 120
POLL_S = 0.05


@dataclass(frozen=True)
class Relay:
    """A socket on this machine, and the process that carries its connections to a job."""

    socket: Path
    process: serving.Server

    @property
    def running(self) -> bool:
        return self.process.running

    def stop(self) -> None:
        self.process.stop()


def _await_socket(started: Relay) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not started.socket.exists():
        if not started.running or time.monotonic() > deadline:
            started.stop()
            last_lines = " ".join(serving.log_lines(started.process.log)[-2:])
            cause = last_lines or f"srun did not start in {START_TIMEOUT_S} s"
            raise ShardlabError(
                f"The job cannot be reached through Slurm ({cause}). See shardlab status."
            )
        time.sleep(POLL_S)


def relay(folder: Path, on_head: list[str], job_socket: str, env: Mapping[str, str]) -> Relay:
    """Make `folder`, with a socket in it that leads to `job_socket`. Both end with this process."""
    try:
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise InputError(
            f"Cannot make {folder}: {error.strerror}. Close your other tunnel to this job."
        ) from error
    socket = folder / "api.sock"
    module = [sys.executable, "-P", "-m", "shardlab.plumbing.relay"]
    command = [*module, "near", str(socket), *on_head, *module, "far", job_socket]
    with tempfile.NamedTemporaryFile() as log:
        process = lifeline.spawn(command, os.getpid(), str(folder), env=env, stdout=log, stderr=log)
        started = Relay(socket, serving.Server(process, socket, Path(log.name)))
        _await_socket(started)
    return started
