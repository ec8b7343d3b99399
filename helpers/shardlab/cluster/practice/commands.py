"""The practice cluster's sbatch, squeue and so on: scripts that run the real ones inside it."""

import os
import shlex
import shutil
from pathlib import Path

from shardlab import hardware
from shardlab.plumbing.paths import COURSE
from shardlab.vllm import variables

SLURM_COMMANDS = ("sbatch", "srun", "salloc", "squeue", "scancel", "sinfo", "scontrol")
# These three are set in slurm/practice/.
NODES = 2
LOGIN = "login"
SSH_PORT = 2222


def _enter(first_pid: int, search_path: str, network: str = "--net") -> str:
    """The start of a shell line that runs a command in the cluster's namespaces."""
    words = [str(shutil.which("nsenter", path=search_path)), f"--target={first_pid}"]
    if os.geteuid() != 0:
        words += ["--user", "--preserve-credentials"]
    words += [network, "--uts", "--mount", "--pid"]
    return f'exec {shlex.join(words)} --wd="$PWD"'


def _job_variables(folder: Path) -> list[str]:
    """Shell lines that set what a job inherits."""
    # A job must find the real Slurm commands first, and then the vLLM that runs on a CPU.
    first_on_path = [str(folder / "real")]
    vllm_folders = hardware.vllm_folders()
    if "cpu" in vllm_folders:
        first_on_path.append(str(vllm_folders["cpu"]))
    plugin = shlex.quote(str(COURSE / "slurm/practice/plugin"))
    lines = [
        "unset SLURM_CLUSTERS SBATCH_CLUSTERS",
        f"export SLURM_CONF={shlex.quote(str(folder / 'slurm.conf'))}",
        f'export PATH={shlex.quote(os.pathsep.join(first_on_path))}:"$PATH"',
        # A lab's check has a `vllm` of its own, which records how the learner's script calls it.
        'export PATH="${SHARDLAB_FIRST_ON_PATH:+$SHARDLAB_FIRST_ON_PATH:}$PATH"',
        f"export PYTHONPATH={plugin}${{PYTHONPATH:+:$PYTHONPATH}}",
        f"export LOGIN={LOGIN} SSH_PORT={SSH_PORT}",
    ]
    for name, default in variables.tuning_variables(on_gpus=False, ranks=NODES, threads=1).items():
        lines.append(f"export {name}=${{{name}:-{default}}}")
    return lines


def _write_script(path: Path, lines: list[str]) -> None:
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    path.chmod(0o700)


def _write_laptop(folder: Path, first_pid: int, search_path: str) -> None:
    """`laptop COMMAND` runs a command in a network from which only the login node is reached."""
    laptop = folder / "laptop"
    laptop_pid = (laptop / "pid").read_text().strip()
    network = f"--net=/proc/{first_pid}/root/proc/{laptop_pid}/ns/net"
    lines = [
        f'export PATH={shlex.quote(str(laptop))}:"$PATH"',
        f'{_enter(first_pid, search_path, network)} "$@"',
    ]
    _write_script(folder / "bin/laptop", lines)


def write_commands(folder: Path, first_pid: int, search_path: str) -> None:
    """Write the commands into `folder`/bin, for the cluster whose first process is `first_pid`."""
    (folder / "bin").mkdir()
    (folder / "real").mkdir()
    variables = _job_variables(folder)
    enter = _enter(first_pid, search_path)
    for name in SLURM_COMMANDS:
        real = str(shutil.which(name, path=search_path))
        (folder / "real" / name).symlink_to(real)
        _write_script(folder / "bin" / name, [*variables, f'{enter} {shlex.quote(real)} "$@"'])
    if (folder / "laptop/pid").exists():
        _write_laptop(folder, first_pid, search_path)
