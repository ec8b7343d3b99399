"""The practice cluster's sbatch, squeue and so on: scripts that run the real ones inside it."""

import os
import shlex
import shutil
from pathlib import Path

from shardlab import hardware
from shardlab.cluster.practice import programs
from shardlab.plumbing.paths import COURSE
from shardlab.vllm import variables

FILES = COURSE / "slurm/practice"
NSS_WRAPPER = "nss_wrapper.so"  # only the loopback cluster's folder has it
# These four are set in slurm/practice/.
NAME = "practice"
NODES = 2
LOGIN = "login"
SSH_PORT = 2222


def _enter(first_pid: int, network: str = "--net") -> str:
    """The start of a shell line that runs a command in the cluster's namespaces."""
    words = [str(programs.find("nsenter")), f"--target={first_pid}"]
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
    plugin = shlex.quote(str(FILES / "plugin"))
    lines = [
        # A terminal may be in a job of the real cluster, and srun would look for that job here.
        f'if [ "${{SLURM_CLUSTER_NAME:-{NAME}}}" != {NAME} ]; then',
        r"    unset $(env | grep -oE '^(SLURMD?|SBATCH|SRUN|SALLOC)_\w*')",
        "fi",
        "unset SLURM_CLUSTERS SBATCH_CLUSTERS SLURM_JWT",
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


def _write_script(path: Path, lines: list[str], shell: str = "/bin/sh") -> None:
    path.write_text("\n".join([f"#!{shell}", *lines, ""]))
    path.chmod(0o700)


def _write_laptop(folder: Path, first_pid: int) -> None:
    """`laptop COMMAND` runs a command in a network from which only the login node is reached."""
    laptop = folder / "laptop"
    laptop_pid = (laptop / "pid").read_text().strip()
    network = f"--net=/proc/{first_pid}/root/proc/{laptop_pid}/ns/net"
    lines = [
        f'export PATH={shlex.quote(str(laptop))}:"$PATH"',
        f'{_enter(first_pid, network)} "$@"',
    ]
    _write_script(folder / "bin/laptop", lines)


def write_for_namespaces(folder: Path, first_pid: int) -> None:
    """Write the commands into `folder`/bin, for the cluster whose first process is `first_pid`."""
    (folder / "bin").mkdir()
    (folder / "real").mkdir()
    variables = _job_variables(folder)
    enter = _enter(first_pid)
    for name in programs.SLURM_COMMANDS:
        real = str(programs.find(name))
        (folder / "real" / name).symlink_to(real)
        _write_script(folder / "bin" / name, [*variables, f'{enter} {shlex.quote(real)} "$@"'])
    if (folder / "laptop/pid").exists():
        _write_laptop(folder, first_pid)


def _loopback_variables(folder: Path) -> list[str]:
    """Shell lines that let a job find the nodes by name, and keep vLLM's ports on them."""
    library = shlex.quote(str(folder / NSS_WRAPPER))
    plugin = shlex.quote(str(variables.PLUGIN_FOLDER))
    return [
        f"export LD_PRELOAD={library}${{LD_PRELOAD:+:$LD_PRELOAD}}",
        f"export NSS_WRAPPER_HOSTS={shlex.quote(str(folder / 'hosts'))}",
        "export SPT_NOENV=1",  # or vLLM, in renaming a process, may overwrite nss_wrapper's setting
        f'export PYTHONPATH={plugin}:"$PYTHONPATH"',
    ]


def write_for_loopback(folder: Path) -> None:
    """Write the commands into `folder`/bin, and those of a job into `folder`/real."""
    (folder / "bin").mkdir()
    (folder / "real").mkdir()
    variables = [*_job_variables(folder), *_loopback_variables(folder)]
    for name in programs.SLURM_COMMANDS:
        # srun listens on the address of its host name, and gets its replies at 127.0.0.1.
        real = shlex.quote(str(programs.find(name)))
        run = [f"export NSS_WRAPPER_HOSTNAME={LOGIN}", f'exec {real} "$@"']
        # dash would drop a job's exported functions, and without -p, bash would read BASH_ENV.
        _write_script(folder / "real" / name, run, shell="/bin/bash -p")
        _write_script(folder / "bin" / name, [*variables, *run])
    shutil.copyfile(FILES / "loopback/ip.sh", folder / "real/ip")
    (folder / "real/ip").chmod(0o700)
    (folder / "real/system-ip").symlink_to(str(programs.find("ip")))
