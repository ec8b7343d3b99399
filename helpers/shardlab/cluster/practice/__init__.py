"""Starting the practice cluster: real Slurm in namespaces of its own, from slurm/practice/."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardlab import ShardlabError
from shardlab.cluster import slurm
from shardlab.cluster.practice.commands import SLURM_COMMANDS, write_commands
from shardlab.plumbing import lifeline
from shardlab.plumbing.paths import COURSE, private_folder

NEEDED_PROGRAMS = (
    "slurmctld",
    "slurmd",
    "munged",
    *SLURM_COMMANDS,
    "unshare",
    "nsenter",
    "ip",
    "hostname",
    "mount",
    "curl",
)
START_TIMEOUT_S = 60
SINFO_TIMEOUT_S = 15
POLL_S = 0.05


def _without_the_real_slurm(env: Mapping[str, str]) -> dict[str, str]:
    """A site's defaults, such as its account, partition or cluster, mean nothing here."""
    prefixes = ("SBATCH_", "SLURM_")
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
    commands = Path(env.get("SLURM_CONF", "/")).parent / "bin"
    if (commands / "sbatch").exists() and (commands / "laptop").exists():
        return commands / "laptop"
    return None


def _search_path() -> str:
    """Where to find the real Slurm: never among another practice cluster's commands."""
    folders = []
    for folder in os.environ.get("PATH", "").split(os.pathsep):
        if not Path(folder, "../munge.key").exists():
            folders.append(folder)
    folders += ["/usr/sbin", "/sbin", str(COURSE / ".tools/ssh/usr/sbin")]
    return os.pathsep.join(folders)


def _check_programs(search_path: str) -> None:
    if sys.platform != "linux":
        raise ShardlabError("The practice cluster needs Linux namespaces. Use Linux or WSL 2.")
    missing = [name for name in NEEDED_PROGRAMS if not shutil.which(name, path=search_path)]
    if missing:
        raise ShardlabError(
            f"The practice cluster needs {', '.join(missing)}. `make setup` prints how to get them."
        )


def _start_command(folder: Path, private_tmp: bool) -> list[str]:
    command = ["unshare"]
    if os.geteuid() != 0:
        # Not --map-root-user: as root, Slurm tries to change its groups, and stops if it cannot.
        command += ["--user", "--map-current-user", "--keep-caps"]
    command += ["--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]
    command += ["bash", str(COURSE / "slurm/practice/cluster.sh"), str(folder)]
    return [*command, "private-tmp"] if private_tmp else command


def _nodes_idle(cluster: Practice) -> bool:
    query = [str(cluster.commands / "sinfo"), "--noheader", "--Node", "--format=%T"]
    try:
        states = slurm.call(query, slurm.clean_environment(), SINFO_TIMEOUT_S)
    except ShardlabError:
        return False
    return states.split() == ["idle", "idle"]


def _await_nodes(cluster: Practice, keeper: subprocess.Popen[bytes], search_path: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while keeper.poll() is None and time.monotonic() < deadline:
        if not cluster.commands.exists() and (cluster.folder / "slurmctld.pid").exists():
            # In this order: unshare, the cluster's first process, and the daemons.
            descendants = cluster.keeper.children(recursive=True)
            if len(descendants) > 2:
                write_commands(cluster.folder, descendants[1].pid, search_path)
        if cluster.commands.exists() and _nodes_idle(cluster):
            return
        time.sleep(2 * POLL_S)
    raise ChildProcessError("the cluster has ended, or its nodes are late")


def _start_failure(log: str) -> str:
    """Why the cluster did not start, from the log of its daemons."""
    lines = log.strip().splitlines() or ["its nodes did not come up"]
    first = lines[0]
    if "unrecognized option" in first:
        return (
            "The practice cluster needs util-linux 2.35 or later for a user who is not root "
            f"({first})."
        )
    if "unshare" in first or "Operation not permitted" in first:
        return (
            f"The practice cluster cannot start, as this machine forbids new namespaces ({first}). "
            "Containers and hardened systems often do; an administrator can allow unprivileged "
            "user namespaces."
        )
    cause = next((line for line in lines if "fatal" in line), lines[-1])
    return f"The practice cluster did not start: {cause}. docs/slurm.md lists what it needs."


def start(owner_pid: int, private_tmp: bool = False) -> Practice:
    """Start a cluster that ends with the process `owner_pid`, or with 0, only when stopped.

    With `private_tmp`, jobs get a /tmp that neither the login node nor ssh to their node sees.
    """
    search_path = _search_path()
    _check_programs(search_path)
    folder = private_folder()
    env = _without_the_real_slurm(slurm.clean_environment()) | {"PATH": search_path}
    command = _start_command(folder, private_tmp)
    # The open file stays readable after the keeper has removed the folder.
    with (folder / "daemons.log").open("a+") as log:
        keeper = lifeline.spawn(
            command, owner_pid, str(folder), env=env, stdout=log, stderr=log, cwd="/"
        )
        cluster = Practice(folder, psutil.Process(keeper.pid))
        try:
            _await_nodes(cluster, keeper, search_path)
        except (OSError, psutil.Error) as error:  # a ChildProcessError is an OSError
            cluster.stop()
            log.seek(0)
            raise ShardlabError(_start_failure(log.read())) from error
        except BaseException:
            cluster.stop()
            raise
    return cluster
