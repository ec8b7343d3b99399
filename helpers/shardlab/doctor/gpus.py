"""How much of each GPU's memory is free, and which processes hold the rest."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardlab.doctor import nvidia_smi
from shardlab.doctor.examination import Examination
from shardlab.doctor.nvidia_smi import Card, GpuProcess
from shardlab.doctor.report import Result

_IDLE_GIB = 1.5  # a desktop or the driver itself may take this much
_NO_GPU_WANTED = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES
_KERNEL_ID = re.compile(r"ipykernel.*kernel-([\w-]{1,8})")
_END_OLD_PROCESSES = (
    "Shut down your old kernels (Kernel > Shut Down Kernel), or end a process with `kill PID`."
)


@dataclass(frozen=True)
class _Holder:
    """One of this user's processes that holds GPU memory."""

    process: GpuProcess
    description: str
    in_this_kernel: bool = False  # it is this kernel, or this kernel started it

    def __str__(self) -> str:
        gib = self.process.used_gib
        amount = f"{gib:.1f} GiB" if gib else "some"
        return f"Your pid {self.process.pid} ({self.description}) holds {amount}."


def holders(examination: Examination) -> Iterator[Result]:
    cards, _ = nvidia_smi.cards(examination)
    visible_cards = nvidia_smi.visible(cards)
    if visible_cards:
        processes = nvidia_smi.processes(examination)
        for card in visible_cards:
            yield _judge_card(card, _own_holders(card, processes))
    elif cards:
        wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        found = (
            f"CUDA_VISIBLE_DEVICES='{wanted}' hides every GPU; "
            f"here they count from 0 to {len(cards) - 1}."
        )
        fix = "In a job, ask for `--gpus=1` and leave the variable to Slurm. Elsewhere, unset it."
        yield Result("note" if wanted in _NO_GPU_WANTED else "problem", found, fix)


def _own_holders(card: Card, processes: list[GpuProcess]) -> list[_Holder]:
    found = []
    for process in processes:
        if process.gpu_uuid != card.uuid:
            continue
        try:
            if _is_own(process.pid):
                found.append(_identify(process))
        except (psutil.Error, OSError):
            continue  # the process has ended, or cannot be seen from here
    return found


def _is_own(pid: int) -> bool:
    if psutil.Process(pid).uids().real != os.getuid():
        return False
    # In a container the pid is the host's, and an unrelated process here may have the same one.
    return b"libcuda" in Path(f"/proc/{pid}/maps").read_bytes()


def _identify(gpu_process: GpuProcess) -> _Holder:
    """Describe the process by the kernel that it belongs to, or else by its program."""
    process = psutil.Process(gpu_process.pid)
    for ancestor in (process, *process.parents()):
        if ancestor.uids().real != os.getuid():
            break
        if ancestor.pid == os.getpid():
            return _Holder(gpu_process, "this kernel", in_this_kernel=True)
        kernel_id = _KERNEL_ID.search(" ".join(ancestor.cmdline()))
        if kernel_id:
            session = ancestor.environ().get("JPY_SESSION_NAME", "")
            notebook = Path(session).name or "no notebook name"
            return _Holder(gpu_process, f"kernel {kernel_id[1]}, {notebook}")
    return _Holder(gpu_process, process.name())


def _judge_card(card: Card, own: list[_Holder]) -> Result:
    label = f"GPU {card.index}, {card.name}:"
    holdings = "".join(f" {holder}" for holder in own)
    has_old_processes = any(not holder.in_this_kernel for holder in own)
    if card.has_mig or card.total_gib is None or card.used_gib is None:
        reason = "split into MIG slices" if card.has_mig else "memory not reported"
        fix = _END_OLD_PROCESSES if has_old_processes else "lesson.start() finds what is free."
        return Result("note", f"{label} {reason}.{holdings}", fix)

    free_gib = card.total_gib - card.used_gib
    own_gib = sum(holder.process.used_gib for holder in own)
    this_kernel_gib = sum(holder.process.used_gib for holder in own if holder.in_this_kernel)
    others_gib = card.used_gib - own_gib
    is_shared = others_gib > _IDLE_GIB

    found = f"{label} {free_gib:.1f} of {card.total_gib:.1f} GiB free.{holdings}"
    if is_shared:
        found += (
            f" {others_gib:.1f} GiB is held by other users, "
            "or by processes that cannot be seen from here."
        )
    fix = _END_OLD_PROCESSES
    if is_shared and not has_old_processes:
        fix = "In a container, it may be an old kernel of yours. If not, ask for another GPU."

    if card.used_gib - this_kernel_gib > card.total_gib / 2:
        return Result("problem", found, fix)
    if has_old_processes or is_shared:
        return Result("note", found, fix)
    return Result("ok", found)
