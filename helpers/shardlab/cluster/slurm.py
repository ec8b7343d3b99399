"""Running Slurm's commands, and reading their answers."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardlab import InputError, ShardlabError
from shardlab.plumbing.secrets import redact
from shardlab.plumbing.slurm_ping import slurm_answers

# These variables describe this machine and this job. A JupyterHub kernel is itself a job, and
# sbatch would pass them on to the new one.
_PREFIXES_OF_THIS_HOST = (
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "OMP_NUM_THREADS",
    "VLLM_HOST_IP",
    "GLOO_SOCKET_IFNAME",
    "TMPDIR",
)
# These say which Slurm to ask, and how to log in to it.
_PREFIXES_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_")
# A user's own filters, such as SQUEUE_PARTITION, would hide a job from our squeue and scancel.
_PREFIXES_OF_FILTERS = ("SQUEUE_", "SCANCEL_")
_SITES_EXPORT_RULE = "SBATCH_EXPORT"  # with NONE, a job would get none of the variables we give it
# sbatch reads --NAME from the variable SBATCH_NAME. The names in a group set the same thing.
_SAME_REQUESTS = (
    {"time", "timelimit"},
    {"array", "array-inx"},
    {"mem", "mem-per-node", "mem-per-cpu", "mem-per-gpu"},
    {"gres", "gpus", "gpus-per-node", "gpus-per-task"},
    {"requeue", "no-requeue"},
)
_CANCEL_TRIES = 4
FORGOTTEN = ""  # the state of a job that ended so long ago that Slurm no longer lists it
UNKNOWN = "UNKNOWN"  # the state of any job while the controller does not answer
_FINAL_STATES = {
    FORGOTTEN,
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class QueueEntry(NamedTuple):
    """What squeue reports about one job."""

    state: str
    reason: str = ""
    time_used: str = ""
    time_left: str = ""

    @property
    def ended(self) -> bool:
        return self.state in _FINAL_STATES


def clean_environment(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`environ` without the variables that a new job must not inherit."""
    dropped = (*_PREFIXES_OF_THIS_HOST, *_PREFIXES_OF_FILTERS, _SITES_EXPORT_RULE)
    return {
        name: value
        for name, value in environ.items()
        if name.startswith(_PREFIXES_OF_THE_CLUSTER) or not name.startswith(dropped)
    }


def environment_for(script: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env` without the variables that sbatch would prefer to the script's #SBATCH lines."""
    requests = " ".join(re.findall(r"(?m)^#SBATCH( [^#\n]*)", script))
    options = set(re.findall(r" --([\w-]+)", requests))
    names = options.union(*(group for group in _SAME_REQUESTS if group & options))
    overriding = {f"SBATCH_{name.upper().replace('-', '_')}" for name in names}
    return {name: value for name, value in env.items() if name not in overriding}


def is_here() -> bool:
    """Whether this machine belongs to a Slurm cluster."""
    if not shutil.which("squeue"):
        return False
    if os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER"):
        return True
    return slurm_answers()


def environment_here() -> dict[str, str]:
    """The variables for commands to this machine's Slurm, or an error if it has none."""
    if not is_here():
        raise InputError(
            "No Slurm answers here. Run this on your cluster's login node, "
            "or try it with --site practice."
        )
    return clean_environment()


def call(command: Sequence[str], env: Mapping[str, str], timeout_s: float = 300) -> str:
    """Run a command, and return its standard output."""
    program = command[0]
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )
    except FileNotFoundError as error:
        raise ShardlabError(
            f"{program} is not on PATH. Use a login node; if the cluster was closed, connect again."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise ShardlabError(
            f"{program} gave no answer in {timeout_s:.0f} s. Check with sinfo, and try again."
        ) from error
    if done.returncode:
        message = done.stderr.strip() or done.stdout.strip()
        raise ShardlabError(f"{program} failed (status {done.returncode}): {message}")
    return done.stdout


def own_words(error: ShardlabError) -> str:
    """What the program itself said, in an error of `call`."""
    return redact(str(error).partition("): ")[2] or str(error))


def job_number(sbatch_output: str) -> str:
    """The new job's number. A site may print lines of its own before it."""
    numbers: list[str] = re.findall(r"(?:batch job |^)(\d+)", sbatch_output, re.MULTILINE)
    if not numbers:
        raise ShardlabError("sbatch printed no job number. Look for the job with: squeue --me")
    return numbers[-1]


def environment_of_job(sbatch_output: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, for commands about the new job. With --clusters, sbatch says where the job went."""
    clusters = re.findall(r"(?:^\d+;|batch job \d+ on cluster )(\S+)", sbatch_output, re.MULTILINE)
    if clusters:
        return {**env, "SLURM_CLUSTERS": clusters[-1]}
    return dict(env)


def squeue(options: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The lines of an answer. With SLURM_CLUSTERS, older releases add a heading all the same."""
    lines = call(["squeue", "--noheader", *options], env).splitlines()
    return [line for line in lines if line.strip() and not line.startswith("CLUSTER: ")]


def reservation(name: str, env: Mapping[str, str]) -> dict[str, str]:
    """Its fields, such as StartTime. There are none if it is unknown, or hidden by the site."""
    try:
        shown = call(["scontrol", "--oneliner", "show", f"reservation={name}"], env)
    except ShardlabError:
        return {}
    return dict(re.findall(r"(\w+)=(\S+)", shown))


def is_forgotten(error: ShardlabError) -> bool:
    """Slurm's commands have the same exit status for a forgotten job and a busy controller."""
    return "Invalid job id" in str(error)


def queue_entry(job_id: str, env: Mapping[str, str]) -> QueueEntry:
    """Ask squeue about a job, once."""
    try:
        lines = squeue(["--states=all", "--format=%T|%r|%M|%L", f"--jobs={job_id}"], env)
    except ShardlabError as error:
        return QueueEntry(FORGOTTEN if is_forgotten(error) else UNKNOWN)
    tasks = [QueueEntry(*line.strip().split("|", 3)) for line in lines]
    if not tasks:
        return QueueEntry(FORGOTTEN)
    # An array has a line for each task. It goes on while any task does, and fails if any has.
    unfinished = [task for task in tasks if not task.ended]
    if unfinished:
        return unfinished[0]
    failed = [task for task in tasks if task.state != "COMPLETED"]
    return failed[0] if failed else tasks[0]


def cancel(job_id: str, env: Mapping[str, str]) -> None:
    """Run scancel. A busy controller may not answer in time, whether or not it has obeyed."""
    for tries_left in reversed(range(_CANCEL_TRIES)):
        try:
            call(["scancel", job_id], env)
            return
        except ShardlabError as error:
            entry = queue_entry(job_id, env)
            if entry.ended or entry.state == "COMPLETING":
                return
            if not tries_left or "Socket timed out" not in str(error):
                raise


def step_on(job_id: str, node: str) -> list[str]:
    """The words that run the command after them on one node of a running job."""
    # A step inherits the job's --gpus, which counts all nodes, and one node cannot give that many.
    one_task = ["--nodes=1", "--ntasks=1", "--gres=none", f"--nodelist={node}"]
    return ["srun", f"--jobid={job_id}", "--overlap", *one_task]
