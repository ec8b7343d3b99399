"""The ways to a ready server: an SSH tunnel, the login node's relay, and a shared port."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shardlab import ShardlabError
from shardlab.cluster import practice, through_slurm
from shardlab.cluster.job import Job
from shardlab.cluster.tunnel import LAPTOP_PORT, USUAL_SSH_PORT, login_folder
from shardlab.plumbing.paths import state_folder


def pretend_laptop(job: Job) -> Path | None:
    """For a job on the practice cluster, the command that runs others on its laptop."""
    return practice.pretend_laptop(job.env)


def ssh_command(job: Job, laptop_port: int = LAPTOP_PORT, through_slurm: bool = False) -> str:
    """The tunnel's command as the user must type it."""
    tunnel = job.ready().tunnel
    if tunnel is None:
        raise ShardlabError(
            f"The script of job {job.id} has not reported its login node. "
            f"Look for an ssh command in {job.log}"
        )
    if through_slurm:
        tunnel = tunnel.through_slurm()
    command = tunnel.command(laptop_port)
    laptop = pretend_laptop(job)
    if laptop:
        return f"{shlex.quote(str(laptop))} {command}"
    return command


def open_relay(job: Job) -> through_slurm.Relay:
    """Start the login node's end of a tunnel through Slurm."""
    return through_slurm.relay(login_folder(job.socket), job.on_head, job.socket, job.env)


@dataclass(frozen=True)
class SharedPort:
    """A port on the server's node, and the login node through which others reach it."""

    host: str
    port: int
    login: str
    ssh_port: int
    proxy: subprocess.Popen[str]

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def ssh_command(self) -> str:
        forward = f"127.0.0.1:{LAPTOP_PORT}:{self.host}:{self.port}"
        return f"ssh -N -p {self.ssh_port} -L {forward} USER@{self.login}"

    def wait(self) -> None:
        """Return when the proxy ends, which it does with the job."""
        for _ in self.proxy.stdout or ():
            pass  # unread output would block the proxy


def _address_from(proxy: subprocess.Popen[str]) -> tuple[str, int]:
    """The proxy prints one JSON line, with its address or an error. srun may print others."""
    problem = ""
    for line in proxy.stdout or ():
        try:
            fields = json.loads(line)
        except ValueError:
            fields = None
        match fields:
            case {"host": host, "port": port}:
                return host, port
            case {"error": message}:
                problem = message
            case _:
                problem = problem or line.strip()
    raise ShardlabError(f"The port could not be opened. {problem}")


@contextlib.contextmanager
def key_for_sharing(job: Job) -> Iterator[Path]:
    """A file with a new key, which is removed when the sharing ends."""
    from shardlab.endpoint import guard  # only this needs the web libraries

    key_file = state_folder() / f"share-{job.id}.key"
    try:
        guard.new_key(key_file)
        yield key_file
    finally:
        key_file.unlink(missing_ok=True)


@contextlib.contextmanager
def shared_port(job: Job, port: int, key_file: Path) -> Iterator[SharedPort]:
    """Open a port that leads to the server, for those who have the key in `key_file`."""
    tunnel = job.ready().tunnel
    login = tunnel.login if tunnel else "LOGIN"
    ssh_port = tunnel.ssh_port if tunnel else USUAL_SSH_PORT
    # In a session of its own, srun misses Ctrl-C. It ends when its input closes, even if we are
    # killed.
    with subprocess.Popen(
        [*job.on_head, *share_command(job.socket, port, key_file)],
        env=job.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as proxy:
        host, open_port = _address_from(proxy)
        yield SharedPort(host, open_port, login, ssh_port, proxy)


def share_command(
    server_socket: str | os.PathLike[str], port: int, key_file: str | os.PathLike[str]
) -> list[str]:
    """A command that offers the socket on a port of the node where it runs, behind the key.

    It prints one line of JSON: `{"host": HOST, "port": PORT}` once it listens, or
    `{"error": TEXT}` if it cannot. It ends when its standard input closes.
    """
    program = [sys.executable, "-P", "-m", "shardlab.endpoint.share"]
    return [*program, os.fspath(server_socket), str(port), os.fspath(key_file)]
