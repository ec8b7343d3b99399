"""What the node and the job provide."""

import os
import shutil
import sys
from collections.abc import Iterator

import psutil

from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import first_on_path, may_be_cluster
from shardlab.doctor.report import Result
from shardlab.plumbing import allowance, slurm_ping
from shardlab.plumbing.units import GIB, MIB

_NEEDED_CORES = 2
_NEEDED_GIB = 7.5  # what a machine with 8 GB reports

_LONGEST_SOCKET_PATH_BYTES = 107
_VLLM_SUFFIX_BYTES = 37  # a slash and a UUID
_RAY_SUFFIX_BYTES = len("/ray/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store")

_AMPLE_SHARED_MEMORY_BYTES = GIB
_LEAST_SHARED_MEMORY_BYTES = 256 * MIB

_QUOTED_CHARACTERS = 200  # of a program's output


def limits(_: Examination) -> Iterator[Result]:
    all_cores = os.cpu_count() or 1
    all_gib = psutil.virtual_memory().total / GIB
    cores, gib = allowance.cores_and_gib()
    found = (
        f"You may use {cores} of {all_cores} cores and {gib:.1f} of {all_gib:.1f} GiB of memory."
    )
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if gib < _NEEDED_GIB or cores < _NEEDED_CORES:
        found += " The vLLM lessons need 2 cores and 8 GB."
        if "SLURM_JOB_ID" in os.environ:
            fix = "Ask for `--cpus-per-task=8 --mem=32G`."
            yield Result("problem" if gib < _NEEDED_GIB else "note", found, fix)
        else:
            yield Result("note", found, "Run them in a job, or on a larger machine.")
    elif threads.isdigit() and int(threads) > cores:
        found += f" But OMP_NUM_THREADS is {threads}."
        yield Result("note", found, f"Run `export OMP_NUM_THREADS={cores}`.")
    else:
        yield Result("ok", found)


def _socket_path_fault(program: str, own_variable: str, suffix_bytes: int) -> str | None:
    """What is wrong, if the folder for a program's sockets has too long a path."""
    variable = own_variable if os.environ.get(own_variable) else "TMPDIR"
    folder = os.environ.get(variable) or "/tmp"
    folder_bytes = len(os.fsencode(folder))
    allowed_bytes = _LONGEST_SOCKET_PATH_BYTES - suffix_bytes
    if folder_bytes <= allowed_bytes:
        return None
    return (
        f"{variable} has {folder_bytes} bytes, "
        f"and {program}'s sockets leave room for {allowed_bytes}."
    )


def _vllm_socket_fault() -> str | None:
    too_long = _socket_path_fault("vLLM", "VLLM_RPC_BASE_PATH", _VLLM_SUFFIX_BYTES)
    if too_long:
        return too_long
    folder = os.environ.get("VLLM_RPC_BASE_PATH")
    if folder and not os.access(folder, os.W_OK):
        return f"VLLM_RPC_BASE_PATH is {folder}, which is missing or read-only."
    return None


def sockets(_: Examination) -> Iterator[Result]:
    if sys.platform != "linux":
        return
    vllm_fault = _vllm_socket_fault()
    if vllm_fault:
        yield Result("problem", vllm_fault, "Run `export VLLM_RPC_BASE_PATH=$(mktemp -d -p /tmp)`.")
    ray_fault = _socket_path_fault("Ray", "RAY_TMPDIR", _RAY_SUFFIX_BYTES)
    if ray_fault:  # only a note, since Ray is optional
        yield Result("note", ray_fault, "Run `export RAY_TMPDIR=$(mktemp -d -p /tmp)`.")
    if not vllm_fault and not ray_fault:
        yield Result("ok", "The paths are short enough for vLLM and Ray.")


def shared_memory(_: Examination) -> Iterator[Result]:
    if sys.platform != "linux":
        return
    free_bytes = 0
    if os.access("/dev/shm", os.W_OK):
        free_bytes = shutil.disk_usage("/dev/shm").free
    if free_bytes >= _AMPLE_SHARED_MEMORY_BYTES:
        yield Result("ok", f"{free_bytes / GIB:,.1f} GiB free.")
        return
    found = f"Only {free_bytes / MIB:.0f} MiB free. The parts of a split model talk through it."
    fix = (
        "Give Docker `--shm-size=8g`, or a pod a memory volume there. "
        "On a node, delete your old files in it."
    )
    yield Result("problem" if free_bytes < _LEAST_SHARED_MEMORY_BYTES else "note", found, fix)


def slurm(examination: Examination) -> Iterator[Result]:
    job = os.environ.get("SLURM_JOB_ID")
    if shutil.which("scontrol") and shutil.which("sbatch"):
        yield _ping_controller(examination, job)
    elif job:
        found = f"This is job {job}, but Slurm's commands are not on PATH."
        yield Result("note", found, "Submit jobs from a login node.")
    else:
        yield Result("ok", "Not installed here.")


def _ping_controller(examination: Examination, job: str | None) -> Result:
    ping = examination.run("scontrol", "ping")
    is_up = slurm_ping.controller_is_up(ping)
    if is_up and job:
        found = (
            f"It answers. This is job {job}, so srun starts a step of it, "
            "and sbatch inherits its settings."
        )
        fix = "Submit from a login node, or with `shardlab serve`, which drops them."
        return Result("note", found, fix)
    if is_up:
        return Result("ok", "It answers, and this is not a job.")
    if "is DOWN" in ping.stdout:
        fix = "Check SLURM_CONF if you set it, then your site's status page."
        return Result("problem", "The controller is down.", fix)
    fix = "To submit real jobs, use your cluster's login node."
    return Result("note", "Its commands are installed, but no cluster answers.", fix)


def containers(examination: Examination) -> Iterator[Result]:
    runtime = first_on_path(["apptainer", "singularity", "shifter"])
    if runtime is None:
        found = "No apptainer, singularity or shifter. Only jobs that run an image need one."
        fix = "Try `module load Apptainer`, or use `--runtime venv`."
        yield Result("note" if may_be_cluster() else "ok", found, fix)
        return
    if runtime != "shifter":
        version = examination.run(runtime, "--version")
        if version.returncode != 0:
            found = f"{runtime} does not start: {version.stdout[:_QUOTED_CHARACTERS]}"
            yield Result("problem", found, "Load its module again, or use `--runtime venv`.")
            return
    yield Result("ok", f"{runtime} is on PATH.")
