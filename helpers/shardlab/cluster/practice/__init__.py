"""Starting the practice cluster: real Slurm on this machine, from slurm/practice/.

Each node gets namespaces of its own. Where those are forbidden, the nodes are on loopback.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardlab import ShardlabError
from shardlab.cluster import slurm
from shardlab.cluster.practice import commands, programs
from shardlab.plumbing import lifeline
from shardlab.plumbing.paths import private_folder

IS_UP = "The practice cluster is up"
ON_LOOPBACK = (
    "Namespaces do not work here, so the nodes are on loopback: their addresses start with 127.\n"
    "They have no networks of their own, so there is no pretend laptop, slow network or SSH."
)
START_TIMEOUT_S = 60
SINFO_TIMEOUT_S = 15
POLL_S = 0.05


def _without_the_real_slurm(env: Mapping[str, str]) -> dict[str, str]:
    """A site's defaults, such as its account, partition or cluster, mean nothing here."""
    prefixes = ("SBATCH_", "SALLOC_", "SINFO_", "SLURM_")
    return {name: value for name, value in env.items() if not name.startswith(prefixes)}


@dataclass(frozen=True)
class Practice:
    """A running practice cluster. It ends when its keeper process does."""

    folder: Path
    keeper: psutil.Process

    @property
    def commands(self) -> Path:
        """A folder to put first on PATH. Its sbatch, squeue and so on reach this cluster."""
        return self.folder / "bin"

    @property
    def private_tmp(self) -> bool:
        return (self.folder / "tmp").exists()

    @property
    def on_loopback(self) -> bool:
        """Whether the nodes share this machine's network, and do not each have their own."""
        return (self.folder / commands.NSS_WRAPPER).exists()

    @property
    def node_addresses(self) -> list[str]:
        hosts = [line.split() for line in (self.folder / "hosts").read_text().splitlines()]
        return [address for address, name in hosts if name.startswith("node")]

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base`, changed so that Slurm's commands reach this cluster and no other."""
        env = _without_the_real_slurm(base)
        # If this cluster dies, SLURM_CONF keeps a real sbatch on PATH away from the real cluster.
        env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        env["PATH"] = f"{self.commands}{os.pathsep}{env['PATH']}"
        return env

    def stop(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.keeper.terminate()
        while lifeline.alive(self.keeper):
            time.sleep(POLL_S)


def is_reached_by(env: Mapping[str, str]) -> bool:
    """Whether `env` is that of a running practice cluster, such as a lesson's."""
    sbatch = Path(env.get("SLURM_CONF", "/")).parent / "bin/sbatch"
    is_ours = (sbatch.parents[1] / "real").is_dir() and (sbatch.parents[1] / "munge.key").exists()
    return is_ours and shutil.which("sbatch", path=env["PATH"]) == str(sbatch)


def pretend_laptop(env: Mapping[str, str]) -> Path | None:
    """If `env` leads to a practice cluster with SSH, the command that runs others on its laptop."""
    folder = Path(env.get("SLURM_CONF", "/")).parent / "bin"
    if (folder / "sbatch").exists() and (folder / "laptop").exists():
        return folder / "laptop"
    return None


def _nodes_idle(cluster: Practice) -> bool:
    query = [str(cluster.commands / "sinfo"), "--noheader", "--Node", "--format=%T"]
    try:
        states = slurm.call(query, cluster.environment(slurm.clean_environment()), SINFO_TIMEOUT_S)
    except ShardlabError:
        return False
    return states.split() == ["idle", "idle"]


def _await_nodes(
    cluster: Practice, keeper: subprocess.Popen[bytes], write_commands: Callable[[Practice], None]
) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while keeper.poll() is None and time.monotonic() < deadline:
        if not cluster.commands.exists() and (cluster.folder / "slurmctld.pid").exists():
            write_commands(cluster)
        if cluster.commands.exists() and _nodes_idle(cluster):
            return
        time.sleep(2 * POLL_S)
    raise ChildProcessError("the cluster has ended, or its nodes are late")


def _start_failure(log: str) -> str:
    """Why the cluster did not start, from the log of its daemons."""
    lines = log.strip().splitlines() or ["its nodes did not come up"]
    first = lines[0]
    if "unrecognized option" in first:
        return f"a user who is not root needs util-linux 2.35 or later for namespaces ({first})"
    if "unshare" in first or "Operation not permitted" in first:
        return f"this machine forbids new namespaces ({first})"
    return next((line for line in lines if "fatal" in line), lines[-1])


def _run(
    command: list[str], folder: Path, owner_pid: int, write_commands: Callable[[Practice], None]
) -> Practice:
    """Run a cluster's first process, and wait for its nodes. An error is half a sentence."""
    env = _without_the_real_slurm(slurm.clean_environment()) | {"PATH": programs.search_path()}
    # The open file stays readable after the keeper has removed the folder.
    with (folder / "daemons.log").open("a+") as log:
        keeper = lifeline.spawn(
            command, owner_pid, str(folder), env=env, stdout=log, stderr=log, cwd="/"
        )
        cluster = Practice(folder, psutil.Process(keeper.pid))
        try:
            _await_nodes(cluster, keeper, write_commands)
        except (OSError, psutil.Error) as error:  # a ChildProcessError is an OSError
            cluster.stop()
            keeper.wait()
            log.seek(0)
            raise ShardlabError(_start_failure(log.read())) from error
        except BaseException:
            cluster.stop()
            raise
    return cluster


def _start_in_namespaces(owner_pid: int, private_tmp: bool) -> Practice:
    missing = [name for name in programs.FOR_NAMESPACES if programs.find(name) is None]
    if missing:
        raise ShardlabError(f"namespaces need {', '.join(missing)}")
    folder = private_folder()
    command = ["unshare", *programs.unshare_options(as_root=os.geteuid() == 0)]
    command += ["bash", str(commands.FILES / "namespaces.sh"), str(folder)]
    if private_tmp:
        command.append("private-tmp")

    def write_commands(cluster: Practice) -> None:
        # In this order: unshare, the cluster's first process, and the daemons.
        descendants = cluster.keeper.children(recursive=True)
        if len(descendants) > 2:
            commands.write_for_namespaces(folder, descendants[1].pid)

    return _run(command, folder, owner_pid, write_commands)


def _start_on_loopback(owner_pid: int) -> Practice:
    library = programs.nss_wrapper()
    if library is None:
        raise ShardlabError("it needs the library nss_wrapper")
    folder = private_folder()
    shutil.copyfile(library, folder / commands.NSS_WRAPPER)  # LD_PRELOAD takes no path with a space
    with socket.socket() as holder:
        # While this socket has the port, Linux gives it to nobody else, but Slurm may listen on it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        _, port = holder.getsockname()
        command = ["bash", str(commands.FILES / "loopback.sh"), str(folder), str(port)]
        return _run(command, folder, owner_pid, lambda _: commands.write_for_loopback(folder))


def start(owner_pid: int, private_tmp: bool = False) -> Practice:
    """Start a cluster that ends with the process `owner_pid`, or with 0, only when stopped.

    With `private_tmp`, jobs get a /tmp that neither the login node nor ssh to their node sees.
    """
    programs.require(programs.FOR_ANY_CLUSTER)
    try:
        return _start_in_namespaces(owner_pid, private_tmp)
    except ShardlabError as error:
        failure = f"The practice cluster did not start: {error}."
    if private_tmp:
        raise ShardlabError(f"{failure} Without --private-tmp, it needs no namespaces.")
    try:
        return _start_on_loopback(owner_pid)
    except ShardlabError as error:
        raise ShardlabError(
            f"{failure} Nor did it start on loopback: {error}. {programs.HOW_TO_GET}"
        ) from error
