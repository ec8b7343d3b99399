"""The inventory asks torch, and `doctor` asks nvidia-smi. Each is checked against the other."""

import json
import subprocess
import sys

import pytest
import torch

from shardlab import InputError, hardware, memory
from shardlab.plumbing.units import GIB

TIMEOUT_S = 60  # nvidia-smi is slow where the driver is not kept loaded
HELD_GIB = 2
HOLDER = f"""
import sys, torch
block = torch.ones({HELD_GIB * GIB}, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
print("holding", flush=True)
sys.stdin.read()
"""
with_doctor = pytest.mark.needs("httpx", "pydantic")


def visible_cards():
    from shardlab.doctor import examination, nvidia_smi

    cards, _ = nvidia_smi.cards(examination.Examination([], TIMEOUT_S))
    return nvidia_smi.visible(cards)


@pytest.fixture
def cards():
    """nvidia-smi's figures, where they describe the same devices as torch's."""
    if torch.version.hip:
        pytest.skip("needs nvidia-smi, and these are AMD GPUs")
    found = visible_cards()
    if any(card.has_mig or card.total_gib is None for card in found):
        pytest.skip("nvidia-smi gives no memory for a MIG slice, or for memory shared with the CPU")
    return found


def test_the_inventory_has_every_gpu_and_takes_none(inventory, gpu_count, report):
    report.measured.append(f"{inventory.cores} cores, {inventory.memory_gib:.0f} GiB of memory")
    for gpu in inventory.gpus:
        report.measured.append(
            f"GPU {gpu.id}: {gpu.name}, compute capability {gpu.capability}, "
            f"{gpu.free_gib:.2f} of {gpu.total_gib:.2f} GiB free"
        )
    assert len(inventory.gpus) == gpu_count
    assert all(0 < gpu.free_gib <= gpu.total_gib for gpu in inventory.gpus)
    assert not torch.cuda.is_initialized()


@with_doctor
def test_torch_and_nvidia_smi_see_the_same_gpus(inventory, cards):
    by_torch = sorted((gpu.name, gpu.total_gib, gpu.capability) for gpu in inventory.gpus)
    by_driver = sorted(cards, key=lambda card: card.name)
    assert len(by_torch) == len(by_driver), f"torch {torch.__version__} cannot use {by_driver}"
    for (name, total_gib, capability), card in zip(by_torch, by_driver, strict=True):
        assert name == card.name
        assert 0.9 * card.total_gib < total_gib <= card.total_gib + 0.01  # the driver keeps some
        assert card.capability in (None, pytest.approx(capability))


@pytest.mark.gpus(1)
def test_the_planners_table_has_this_gpus_memory(inventory, report):
    gpu = inventory.gpus[0]
    if gpu.is_mig:
        pytest.skip("the planner's table has no MIG slices")
    try:
        spec = memory.gpu(gpu.name)
    except InputError:
        pytest.skip(f"the planner's table has no {gpu.name}")
    report.measured.append(f"the planner takes it for {spec.name}, with {spec.memory_gib} GiB")
    assert spec.memory_gib == pytest.approx(gpu.total_gib, rel=0.02)
    assert spec.native_bf16 == gpu.native_bf16


@with_doctor
def test_doctor_finishes_every_check_and_accepts_the_driver(gpu_count, report):
    command = [sys.executable, "-m", "shardlab", "doctor", "--json", f"--timeout={TIMEOUT_S}"]
    checks = json.loads(subprocess.check_output(command))["checks"]
    for check in checks:
        if check["name"] in ("driver", "gpus"):
            report.measured.append(f"doctor, {check['status']}: {check['found']}")
    assert [check for check in checks if check["status"] == "unknown"] == []
    (driver,) = [check for check in checks if check["name"] == "driver"]
    assert driver["status"] == ("ok" if gpu_count else "note"), driver


@with_doctor
@pytest.mark.gpus(1)
def test_memory_that_another_process_holds_is_seen(cards, report):
    from shardlab import doctor

    command = [sys.executable, "-c", HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert b"holding\n" in holder.stdout, "The process could not take the memory."
        gpu = hardware.inventory().gpus[0]
        used_gib = max(card.used_gib for card in visible_cards())
        checks = doctor.examine(timeout_s=TIMEOUT_S).checks
    found = " ".join(check.found for check in checks if check.name == "gpus")
    report.measured.append(f"doctor, while a child process holds {HELD_GIB} GiB: {found}")
    assert gpu.free_gib <= gpu.total_gib - HELD_GIB
    assert used_gib >= HELD_GIB
    # In a container, nvidia-smi has the host's process ids, or none.
    assert f"Your pid {holder.pid} " in found or "cannot be seen from here" in found
