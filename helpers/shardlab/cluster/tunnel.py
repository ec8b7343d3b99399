"""The ssh commands that lead from a laptop to a server."""

import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

LAPTOP_PORT = 8000
USUAL_SSH_PORT = 22
SSH_FORBIDDEN = 0  # as node_ssh_port: the tunnel ends on the login node, and Slurm does the rest
_SSH = ("ssh", "-o", "ExitOnForwardFailure=yes", "-o", "ServerAliveInterval=60")


def login_folder(socket: str) -> Path:
    """Where the login node's end of a tunnel listens. serve.sbatch prints the same name."""
    return Path(f"{Path(socket).parent}.login")


@dataclass(frozen=True, kw_only=True)
class Tunnel:
    """The route to the socket of one job."""

    job_id: str
    node: str
    socket: str
    user: str
    login: str
    ssh_port: int = USUAL_SSH_PORT
    node_ssh_port: int = USUAL_SSH_PORT
    shardlab: tuple[str, ...] = ("shardlab",)  # the command that starts us on the login node

    def through_slurm(self) -> "Tunnel":
        """The route that needs no SSH to the compute node."""
        if self.node_ssh_port == SSH_FORBIDDEN:
            return self
        shardlab = (sys.executable, "-m", "shardlab")
        return replace(self, node_ssh_port=SSH_FORBIDDEN, shardlab=shardlab)

    def command(self, laptop_port: int = LAPTOP_PORT) -> str:
        """The line that the job's owner pastes on a laptop."""
        laptop = f"127.0.0.1:{laptop_port}"
        if self.node_ssh_port == SSH_FORBIDDEN:
            return shlex.join([*_SSH, *self._to_login_node(laptop)])
        return shlex.join([*_SSH, *self._to_compute_node(laptop)])

    def _to_compute_node(self, laptop: str) -> list[str]:
        words = ["-N", "-J", f"{self.user}@{self.login}:{self.ssh_port}"]
        words += ["-L", f"{laptop}:{self.socket}", f"{self.user}@{self.node}"]
        if self.node_ssh_port != USUAL_SSH_PORT:
            words += ["-p", str(self.node_ssh_port)]
        return words

    def _to_login_node(self, laptop: str) -> list[str]:
        relay = shlex.join([*self.shardlab, "tunnel", self.job_id, "--relay"])
        words = ["-p", str(self.ssh_port), "-L", f"{laptop}:{login_folder(self.socket)}/api.sock"]
        return [*words, f"{self.user}@{self.login}", relay]
