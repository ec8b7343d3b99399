"""Which build of torch and vLLM suits this machine."""

import platform
import re
import subprocess
from dataclasses import dataclass

from shardlab_setup import SetupError

GPU_TARGETS = ("cuda", "cuda12")
TARGETS = ("cpu", *GPU_TARGETS)
NO_VLLM = "basic"
OLDEST_DRIVER = {"cuda": 580, "cuda12": 525}
OLDEST_CAPABILITY = 7.5
OLDEST_GLIBC = (2, 28)  # torch's wheels need it
OLDEST_GLIBC_FOR_ARM_GPUS = (2, 34)  # tilelang's wheel needs it, and vLLM needs tilelang


@dataclass(frozen=True)
class Machine:
    system: str
    driver: int | None = None
    capability: float | None = None


def _highest(field: str) -> float | None:
    """The highest number that a GPU has in this field. An old driver does not know every field."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    return max(map(float, re.findall(r"(?m)^\d+\.\d+", done.stdout)), default=None)


def probe() -> Machine:
    driver = _highest("driver_version")
    if driver is None:
        return Machine(platform.system())
    return Machine(platform.system(), int(driver), _highest("compute_cap"))


def glibc() -> tuple[int, ...]:
    """The version of this machine's C library. Empty if that is not glibc."""
    name, version = platform.libc_ver()
    return tuple(int(part) for part in version.split(".")[:2]) if name == "glibc" else ()


def oldest_glibc(target: str, processor: str) -> tuple[int, int]:
    if target in GPU_TARGETS and processor == "aarch64":
        return OLDEST_GLIBC_FOR_ARM_GPUS
    return OLDEST_GLIBC


def check_glibc(target: str) -> None:
    """Stop before the download on a Linux for which some package has no wheel."""
    major, minor = oldest_glibc(target, platform.machine())
    if target == NO_VLLM or glibc() >= (major, minor):
        return
    way_out = "For the shardlab command without the lessons, run: pip install ."
    if glibc() >= OLDEST_GLIBC:
        way_out = "For the lessons on the CPU, run: make setup TARGET=cpu"
    raise SetupError(
        f"The {target} packages need glibc {major}.{minor} or later, which this machine lacks. "
        f"Jobs can still use vLLM's image (docs/slurm.md). {way_out}"
    )


def _detect(machine: Machine) -> tuple[str, str]:
    """The target that suits the machine's GPU and driver, and the reason."""
    if machine.driver is None:
        return "cpu", (
            "no NVIDIA driver answers here. "
            "On the login node of a GPU cluster, use: make setup TARGET=cuda"
        )
    if machine.capability and machine.capability < OLDEST_CAPABILITY:
        return "cpu", (
            f"vLLM needs compute capability {OLDEST_CAPABILITY} "
            f"and this GPU has {machine.capability}."
        )
    for target, oldest in OLDEST_DRIVER.items():
        if machine.driver >= oldest:
            return target, f"the NVIDIA driver is version {machine.driver}."
    return "cpu", (
        f"NVIDIA driver {machine.driver} is too old for any GPU build; "
        f"{OLDEST_DRIVER['cuda12']} is needed."
    )


def choose(machine: Machine, asked: str = "", remembered: str = "") -> tuple[str, str]:
    """The target and the reason.

    `remembered` is the last TARGET given, or the GPU build that is already installed.
    """
    if asked not in ("", "auto", *TARGETS):
        raise SetupError(f"TARGET={asked} is unknown. Use one of: {', '.join(TARGETS)}, auto.")
    if machine.system != "Linux":
        return NO_VLLM, (
            f"vLLM and Slurm need Linux, and this is {machine.system}. Lessons 00 to 04 work here; "
            "for the later ones use a Linux machine, WSL 2 or your cluster."
        )
    if asked in TARGETS:
        reason = (
            f"TARGET={asked} was given; later runs keep it until you give another, or TARGET=auto."
        )
        if machine.driver and machine.driver < OLDEST_DRIVER.get(asked, 0):
            reason += f" It needs driver {OLDEST_DRIVER[asked]}, "
            reason += f"so it cannot use the GPUs here ({machine.driver})."
        return asked, reason
    if remembered in TARGETS and not asked:
        return remembered, "as chosen before (TARGET=auto detects the GPU again)."
    return _detect(machine)
