"""Against a script that answers in nvidia-smi's format, and real processes."""

import os
import subprocess
import sys

import pytest

from shardlab.doctor import driver
from shardlab_setup.target import OLDEST_DRIVER

DENIED = "[Insufficient Permissions]"
HOLD = """
import mmap, sys
file = open(sys.argv[1], "r+b")
mapping = mmap.mmap(file.fileno(), 0)
print(flush=True)
input()
"""


def card(
    index=0,
    driver=580,
    used=4,
    total=40960,
    mig="Disabled",
    name="NVIDIA A100-SXM4-40GB",
    capability=", 8.0",
):
    return f"{index}, GPU-{index}abc, {name}, {driver}.65.06, {total}, {used}, {mig}{capability}"


def smi(machine, *cards, processes=""):
    rows = "\n".join(cards)
    machine.program(
        "nvidia-smi", f"case $1 in --query-gpu=*) echo '{rows}';; *) echo '{processes}';; esac"
    )


@pytest.fixture(autouse=True)
def no_amd_driver(machine):
    machine.patch.setattr(driver, "AMD_DEVICE", machine.folder / "kfd")


@pytest.fixture
def holder(machine):
    """Starts a process that maps a file, as a process on a GPU maps the driver's library."""
    started = []

    def start(*words, library="libcuda.so.1", **env):
        (machine.folder / library).write_text("x")
        command = [sys.executable, "-S", "-c", HOLD, machine.folder / library, *words]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        started.append(process)
        process.stdout.readline()
        return process.pid

    yield start
    for process in started:
        process.communicate(b"\n")


@pytest.mark.parametrize(("cuda", "target"), [("13.0", "cuda"), ("12.9", "cuda12")])
def test_the_driver_must_be_as_new_as_set_up_demands(machine, cuda, target):
    machine.torch(cuda=cuda)
    smi(machine, card(driver=OLDEST_DRIVER[target]))
    machine.expect("driver", "ok", f"CUDA {cuda}")
    smi(machine, card(driver=OLDEST_DRIVER[target] - 1))
    machine.expect("driver", "problem", f"needs driver {OLDEST_DRIVER[target]}", "make setup")


def test_a_cpu_torch_matters_only_beside_a_gpu(machine):
    machine.torch()
    machine.expect("driver", "note", "No GPU")
    smi(machine, card())
    machine.expect("driver", "problem", "CPU build", "TARGET=auto")
    smi(machine, card(driver=520))
    machine.expect("driver", "note", "Ask for driver 525")


def test_the_card_that_is_too_old_is_the_visible_one(machine):
    machine.torch(cuda="12.9")
    smi(machine, card(), card(1, name="Quadro P620", capability=", 6.1"))
    machine.patch.setenv("CUDA_VISIBLE_DEVICES", "1")
    machine.expect("driver", "problem", "P620 is too old")


def test_an_old_card_and_a_driver_too_old_to_tell(machine):
    machine.torch(cuda="12.9")
    smi(machine, card(name="Tesla V100-PCIE-16GB", mig="[N/A]", capability=", 7.0"))
    machine.expect("driver", "problem", "V100-PCIE-16GB is too old")
    refusal = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
    machine.program(
        "nvidia-smi",
        f"case $1 in *compute_cap) {refusal};; esac; echo '{card(0, 470, capability='')}'",
    )
    machine.expect("driver", "problem", "driver 470", "Ask for driver 525")


def test_a_failing_nvidia_smi(machine):
    machine.program("nvidia-smi", "echo No devices were found; exit 6")
    machine.expect("driver", "note", "No devices were found")
    machine.set(SLURM_GPUS_ON_NODE=1)
    machine.expect("driver", "problem", "Slurm gave this job GPUs")
    machine.program(
        "nvidia-smi", "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"
    )
    machine.expect("driver", "problem", "rebooted")


@pytest.mark.parametrize(
    ("build", "status"), [({"hip": "7.2.1"}, "ok"), ({"cuda": "13.0"}, "note")]
)
def test_an_amd_node(machine, build, status):
    (machine.folder / "kfd").touch()
    machine.torch(**build)
    machine.expect("driver", status, "AMD")


def test_only_the_visible_gpus_are_reported(machine):
    smi(machine, card(0, used=40000), card(1))
    assert [check.status for check in machine.all("gpus")] == ["problem", "ok"]
    for name in ("1", "GPU-1a", "1,7,0"):
        machine.set(CUDA_VISIBLE_DEVICES=name)
        assert [check.found[:5] for check in machine.all("gpus")] == ["GPU 1"]
    machine.set(CUDA_VISIBLE_DEVICES="")
    machine.expect("gpus", "note", "hides every GPU")
    machine.set(CUDA_VISIBLE_DEVICES=2)
    machine.expect("gpus", "problem", "0 to 1")


def test_an_old_kernel_is_named_but_this_one_is_no_problem(machine, holder):
    words = ("ipykernel_launcher", "-f", "/run/kernel-1f2e3d4c-aaaa.json")
    old = holder(*words, JPY_SESSION_NAME="/course/02_smaller.ipynb")
    own = holder()
    smi(machine, card(used=30724), processes=f"GPU-0abc, {old}, 30720")
    machine.expect(
        "gpus",
        "problem",
        f"pid {old} (kernel 1f2e3d4c, 02_smaller.ipynb) holds 30.0 GiB",
        "Shut down",
    )
    smi(machine, card(used=30724), processes=f"GPU-0abc, {own}, 30720\nGPU-1abc, {old}, 500")
    assert str(old) not in machine.expect("gpus", "ok", f"pid {own} (this kernel)").found


def test_a_pid_of_the_host_is_not_blamed_on_a_process_in_the_container(machine, holder):
    bystander = holder(library="libc.so")
    smi(machine, card(used=4096), processes=f"GPU-0abc, {bystander}, 2048\nGPU-0abc, 4194999, 2048")
    assert "pid" not in machine.expect("gpus", "note", "4.0 GiB is held by other users").found


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="takes two users")
def test_another_users_process_is_only_an_amount(machine, holder):
    smi(machine, card(used=30720), processes=f"GPU-0abc, {holder()}, 30720")
    machine.lose_privileges()
    assert "pid" not in machine.expect("gpus", "problem", "30.0 GiB is held by other users").found


def test_fields_that_nvidia_smi_cannot_read(machine, holder):
    smi(machine, card(used="[N/A]", total="[N/A]"), processes=f"GPU-0abc, {holder()}, [N/A]")
    machine.expect("gpus", "note", "memory not reported", "holds some")
    sliced = card(1, used=DENIED, total=DENIED, mig="Enabled")
    smi(machine, card(0), sliced, processes=f"GPU-1abc, {DENIED}, {DENIED}")
    machine.set(CUDA_VISIBLE_DEVICES="MIG-4f421ec4")
    assert [check.found for check in machine.all("gpus")] == [
        "GPU 1, NVIDIA A100-SXM4-40GB: split into MIG slices."
    ]
