"""Published figures for common GPUs.

They come from aiconfigurator, Stas Bekman's ml-engineering and the vendors' data sheets. The
visible memory comes from public logs. Unverified: the visible memory and the bandwidth of the
A100-64GB, which is Leonardo's (https://leonardo-supercomputer.cineca.eu/hpc-system).
"""

import re
from dataclasses import dataclass, replace

from shardlab import InputError
from shardlab.plumbing.arguments import reads_arguments
from shardlab.plumbing.suggestions import suggestion

MOST_GPU_MEMORY_GIB = 4096
_FIRST_CAPABILITY_WITH_BF16 = 8.0
_FIRST_CAPABILITY_WITH_FP8 = 8.9
_FIRST_CAPABILITY_WITH_FP4 = 10.0
_AMD_WITH_FP8 = ("gfx942", "gfx950")
# In one direction. The first is by architecture, and the second by NVIDIA's generation.
_FAST_LINK_GB_S = {"7.0": 150, "8.0": 300, "9.0": 450, "10.0": 900, "gfx90a": 200, "gfx942": 448}
_OLDER_PCIE_GB_S = {7: 16, 8: 32}
_PCIE_5_GB_S = 64


@dataclass(frozen=True)
class GpuSpec:
    """What the planner knows about one kind of GPU.

    Attributes:
        name: Its key in `GPUS`.
        memory_gib: The memory that CUDA or ROCm reports, which is less than the label says.
        bandwidth_gb_s: How fast it reads its own memory, in GB a second.
        native_bf16: Whether it has bfloat16 arithmetic.
        native_fp8: Whether it has FP8 arithmetic.
        fast_link: Whether it has NVLink or Infinity Fabric, in the form usual on clusters.
        architecture: NVIDIA's compute capability, such as "8.0", or AMD's, such as "gfx90a".
        tflops: Its dense 16-bit matrix arithmetic, summed in float32, in TFLOPS.
    """

    name: str
    memory_gib: float
    bandwidth_gb_s: float
    native_bf16: bool
    native_fp8: bool
    fast_link: bool
    architecture: str = ""
    tflops: float = 0


def is_amd(spec: GpuSpec) -> bool:
    return spec.architecture.startswith("gfx")


def generation(spec: GpuSpec) -> int:
    """The first number of NVIDIA's compute capability, such as 9 for Hopper. 0 for other GPUs."""
    return 0 if is_amd(spec) else int(float(spec.architecture or 0))


def link_gb_s(spec: GpuSpec) -> float:
    """What a GPU can send to the others in its node."""
    if spec.fast_link:
        return _FAST_LINK_GB_S[spec.architecture]
    return _OLDER_PCIE_GB_S.get(generation(spec), _PCIE_5_GB_S)


def formats_at_double_speed(spec: GpuSpec) -> frozenset[str]:
    """The formats that the GPU multiplies as they are. It unpacks the others to 16 bits."""
    formats = {"fp8"} if spec.native_fp8 else set()
    if not is_amd(spec) and float(spec.architecture) >= _FIRST_CAPABILITY_WITH_FP4:
        formats |= {"nvfp4", "fp4", "mxfp8"}
    return frozenset(formats)


def spec_of(
    name: str,
    memory_gib: float,
    bandwidth_gb_s: float,
    architecture: str,
    tflops: float = 0,
    fast_link: bool = False,
) -> GpuSpec:
    """A GPU with the number types that its architecture has."""
    if architecture.startswith("gfx"):
        bf16 = True
        fp8 = architecture in _AMD_WITH_FP8
    else:
        bf16 = float(architecture) >= _FIRST_CAPABILITY_WITH_BF16
        fp8 = float(architecture) >= _FIRST_CAPABILITY_WITH_FP8
    return GpuSpec(name, memory_gib, bandwidth_gb_s, bf16, fp8, fast_link, architecture, tflops)


# The name, the memory in GiB under Linux, the bandwidth in GB/s, the architecture, and the TFLOPS.
_SPECS = (
    # In data centres
    spec_of("T4", 14.56, 320, "7.5", 65),
    spec_of("V100-32GB", 31.73, 900, "7.0", 125, fast_link=True),
    spec_of("L4", 22.03, 300, "8.9", 121),
    spec_of("A10", 22.07, 600, "8.6", 125),
    spec_of("A10G", 22.06, 600, "8.6", 70),
    spec_of("A30", 23.5, 933, "8.0", 165),
    spec_of("A40", 44.35, 696, "8.6", 150),
    spec_of("L40", 44.39, 864, "8.9", 181),
    spec_of("L40S", 44.39, 864, "8.9", 362),
    spec_of("A100-40GB", 39.49, 1555, "8.0", 312, fast_link=True),
    spec_of("A100-64GB", 63.4, 1638, "8.0", 312, fast_link=True),
    spec_of("A100-80GB", 79.25, 2039, "8.0", 312, fast_link=True),
    spec_of("H100-80GB", 79.19, 3350, "9.0", 989, fast_link=True),
    spec_of("H100-NVL", 93.02, 3938, "9.0", 835),
    spec_of("H200", 139.8, 4800, "9.0", 989, fast_link=True),
    spec_of("H200-NVL", 139.8, 4800, "9.0", 835),
    spec_of("GH200", 94.5, 4000, "9.0", 989, fast_link=True),
    spec_of("GH200-144GB", 142.5, 4900, "9.0", 989, fast_link=True),
    spec_of("B200", 178.35, 7700, "10.0", 2250, fast_link=True),
    spec_of("MI250X-GCD", 63.98, 1638, "gfx90a", 191.5, fast_link=True),
    spec_of("MI300A", 128.0, 5300, "gfx942", 981, fast_link=True),
    spec_of("MI300X", 191.98, 5300, "gfx942", 1307, fast_link=True),
    # In workstations
    spec_of("RTX-A4000", 15.59, 448, "8.6", 77),
    spec_of("RTX-A5000", 23.55, 768, "8.6", 111),
    spec_of("RTX-A6000", 47.53, 768, "8.6", 155),
    spec_of("RTX-4000-Ada", 19.55, 360, "8.9", 107),
    spec_of("RTX-5000-Ada", 31.47, 576, "8.9", 261),
    spec_of("RTX-6000-Ada", 47.4, 960, "8.9", 364),
    spec_of("RTX-PRO-6000", 94.97, 1792, "12.0", 468),
    # For consumers
    spec_of("RTX-2080-Ti", 10.75, 616, "7.5", 54),
    spec_of("RTX-3060-12GB", 11.63, 360, "8.6", 25),
    spec_of("RTX-3090", 23.58, 936, "8.6", 71),
    spec_of("RTX-3090-Ti", 23.58, 1008, "8.6", 80),
    spec_of("RTX-4060-Ti-16GB", 15.57, 288, "8.9", 44),
    spec_of("RTX-4070-Ti-Super", 15.56, 672, "8.9", 88),
    spec_of("RTX-4080", 15.56, 717, "8.9", 97),
    spec_of("RTX-4080-Super", 15.56, 736, "8.9", 104),
    spec_of("RTX-4090", 23.55, 1008, "8.9", 165),
    spec_of("RTX-5060-Ti-16GB", 15.45, 448, "12.0", 47),
    spec_of("RTX-5070-Ti", 15.47, 896, "12.0", 88),
    spec_of("RTX-5080", 15.51, 960, "12.0", 113),
    spec_of("RTX-5090", 31.36, 1792, "12.0", 210),
)
GPUS = {spec.name: spec for spec in _SPECS}

# What drivers call some of them. The size in a GH200's name is that of its CPU's memory.
_OTHER_NAMES = {
    "GH200 120GB": "GH200",
    "GH200 240GB": "GH200",
    "GH200 480GB": "GH200",
    "MI250X / MI250": "MI250X-GCD",
    "RTX PRO 6000 Max-Q": "RTX-PRO-6000",
}

# The parts of a name that do not tell our GPUs apart.
_IGNORED = re.compile(
    r"nvidia|amd|tesla|geforce|instinct|rtx|sxm\d?|pcie|hbm\de?"
    r"|blackwell|server|workstation|edition|generation|gcd|[^a-z0-9]"
)
_LAPTOP = re.compile(r"laptop|mobile|max-?q", re.IGNORECASE)
_MOST_LABEL_RATIO = 1.12  # of the size on a GPU's label to the memory that CUDA reports


def _key(name: str) -> str:
    """The name in a form that all its usual spellings share."""
    name = name.lower().replace("a10g", "a10gx")  # this G is not a unit, and must stay
    name = _IGNORED.sub("", name)
    return re.sub(r"(?<=\d)gi?b?$", "", name)


def _is_exact(key: str, spec: GpuSpec) -> bool:
    others = [other for other, name in _OTHER_NAMES.items() if name == spec.name]
    return any(key == _key(name) for name in (spec.name, *others))


def _lacks_the_size(key: str, spec: GpuSpec) -> bool:
    """Such as A100 for A100-40GB."""
    without_size = spec.name.rpartition("-")[0]
    return spec.name.endswith("GB") and key == _key(without_size)


def _adds_the_size(key: str, spec: GpuSpec) -> bool:
    """Such as L4-24GB for L4."""
    labelled = re.fullmatch(rf"{_key(spec.name)}([1-9]\d{{1,2}})", key)
    if not labelled:
        return False
    return 1 <= int(labelled[1]) / spec.memory_gib < _MOST_LABEL_RATIO


@reads_arguments
def gpu(name: str) -> GpuSpec:
    """The published figures of a GPU.

    Args:
        name: Any usual spelling, such as `a100-80gb`, `A100 80G` or `NVIDIA A100-SXM4-80GB`.

    Raises:
        InputError: The GPU is not in `GPUS`, or the name fits several sizes.
    """
    key = _key(name)
    for matches in (_is_exact, _lacks_the_size, _adds_the_size):
        found = [spec for spec in GPUS.values() if matches(key, spec)]
        if len(found) > 1:
            choices = " or ".join(spec.name for spec in found)
            raise InputError(f"{name} comes in several sizes. Say which: {choices}.")
        if found:
            return found[0]
    if _LAPTOP.search(name):
        hint = " A laptop's GPU has less memory than the desktop card with its number."
    else:
        hint = suggestion(name, GPUS) or f" Known: {', '.join(GPUS)}."
    raise InputError(
        f"Unknown GPU {name!r}.{hint} "
        "For another card, name one of the same generation and give its memory with --gpu-memory."
    )


def named_gpu(name: str, memory_gib: float | None = None) -> GpuSpec:
    """The figures of a GPU by its name, with `memory_gib` in place of its usual memory."""
    spec = gpu(name)
    if memory_gib is None:
        return spec
    if not 0 < memory_gib <= MOST_GPU_MEMORY_GIB:
        raise InputError(
            f"--gpu-memory must be above 0 and at most {MOST_GPU_MEMORY_GIB:,}, not {memory_gib}."
        )
    return replace(spec, memory_gib=memory_gib)
