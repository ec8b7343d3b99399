"""Finding the programs that the practice cluster runs."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from shardlab import ShardlabError
from shardlab.plumbing.paths import COURSE, exists

SLURM_COMMANDS = ("sbatch", "srun", "salloc", "squeue", "scancel", "sinfo", "scontrol")
FOR_ANY_CLUSTER = ("slurmctld", "slurmd", "munged", *SLURM_COMMANDS, "ip", "hostname", "curl")
FOR_NAMESPACES = ("unshare", "nsenter", "mount")
HOW_TO_GET = 'See "Slurm and SSH for the later lessons" in docs/setup.md.'
# Where someone who is not root unpacks or builds what the machine lacks.
_OWN_PREFIXES = (COURSE / ".tools/slurm", COURSE / ".tools/slurm/usr")
_SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"))


def search_path() -> str:
    """Where to find the real Slurm: never among another practice cluster's commands."""
    folders = [str(prefix / name) for prefix in _OWN_PREFIXES for name in ("bin", "sbin")]
    for folder in os.environ.get("PATH", "").split(os.pathsep):
        if not exists(Path(folder, "../munge.key")):
            folders.append(folder)
    folders += ["/usr/sbin", "/sbin", str(COURSE / ".tools/ssh/usr/sbin")]
    return os.pathsep.join(folders)


def _is_script(program: str) -> bool:
    with Path(program).open("rb") as file:
        return file.read(2) == b"#!"


def find(name: str) -> str | None:
    """The program's path. A site's script around a Slurm command may lead to the real cluster."""
    for folder in search_path().split(os.pathsep):
        program = shutil.which(name, mode=os.R_OK | os.X_OK, path=folder)
        if program and not (name in SLURM_COMMANDS and _is_script(program)):
            return program
    return None


def require(names: Sequence[str]) -> None:
    if sys.platform != "linux":
        raise ShardlabError("The practice cluster needs Linux or WSL 2.")
    missing = [name for name in names if find(name) is None]
    if missing:
        raise ShardlabError(f"The practice cluster needs {', '.join(missing)}. {HOW_TO_GET}")


def unshare_options(as_root: bool) -> list[str]:
    """The options with which `unshare` makes the cluster's namespaces."""
    # Not --map-root-user: as root, Slurm tries to change its groups, and stops if it cannot.
    user = [] if as_root else ["--user", "--map-current-user", "--keep-caps"]
    return [*user, "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]


def nss_wrapper() -> Path | None:
    """The library that gives a process a host name and a hosts file of our choice."""
    for prefix in (*_OWN_PREFIXES, *_SYSTEM_PREFIXES):
        for folder in ("lib", "lib64", "lib/*-linux-gnu"):
            for library in prefix.glob(f"{folder}/libnss_wrapper.so*"):
                return library
    return None
