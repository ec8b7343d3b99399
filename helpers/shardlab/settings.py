"""One pure function from an inventory to the settings of every lesson."""

import math
import os
from dataclasses import dataclass, replace

from shardlab import hardware
from shardlab.hardware import Gpu, Inventory
from shardlab.models.shape import Shape
from shardlab.plumbing.units import DTYPE_BYTES, GIB
from shardlab.vllm import engine_options, variables
from shardlab.vllm.engine_options import CPU_BLOCK_TOKENS, GPU_BLOCK_TOKENS, EngineOptions
from shardlab.vllm.releases import OLDEST_CAPABILITY

MAX_MODEL_LEN = 1024
MAX_NUM_SEQS = 32
SPLIT_GPU_CACHE_GIB = 1  # fixed, so that lesson 06 can predict the cache exactly
WORKING_GIB = 3  # beside the weights: a CUDA context, activations, and a cache for short prompts
LEAST_CACHE_GIB = 1  # that cache
ACTIVATIONS_GIB = 1  # those activations
GPU_CACHE_GIB = 8  # enough for the lessons; the rest of a shared GPU is left to others
IDLE_GPU_USES_GIB = 1.5  # a GPU with more than this in use is shared with another process
MOST_CORES = 8  # a small model gains nothing from more, and a login node is shared
LEAST_MAIN_MEMORY_GIB = 7.5


@dataclass(frozen=True)
class Engine:
    """How to run vLLM on this machine.

    Attributes:
        device: "cuda" or "cpu".
        model: The Hub id of the model to serve.
        dtype: The type of its weights.
        cores: The CPU cores for all its processes.
        share: The part of each device's memory, for --gpu-memory-utilization.
        cache_bytes: The KV cache of each rank. None lets vLLM fill its share.
        gpus: The GPUs that it may use.
    """

    device: str
    model: str
    dtype: str
    cores: int
    share: float
    cache_bytes: int | None
    gpus: tuple[Gpu, ...] = ()

    def vllm_options(self) -> EngineOptions:
        """The options as typed values."""
        options = EngineOptions(
            dtype=self.dtype,
            max_model_len=MAX_MODEL_LEN,
            max_num_seqs=MAX_NUM_SEQS,
            gpu_memory_utilization=self.share,
            kv_cache_memory_bytes=self.cache_bytes,
        )
        if self.device == "cpu":
            return options.over(engine_options.cpu_options())
        # A lesson's server ends before compiling pays. Decode keeps its CUDA graphs.
        return replace(options, compilation_config={"mode": 0})

    @property
    def block_tokens(self) -> int:
        """vLLM hands out its cache in blocks of this many tokens."""
        return GPU_BLOCK_TOKENS if self.device == "cuda" else CPU_BLOCK_TOKENS

    @property
    def options(self) -> dict[str, object]:
        """Keyword arguments for `vllm.LLM`."""
        return self.vllm_options().keywords()

    @property
    def flags(self) -> list[str]:
        """The same options, for `vllm serve`."""
        return self.vllm_options().flags()

    def env(self, ranks: int = 1) -> dict[str, str]:
        """The variables to start vLLM with. PATH leads to this device's build.

        Args:
            ranks: The number of vLLM's workers on this machine, which share its cores.
        """
        path = os.environ["PATH"]
        folder = hardware.vllm_folders().get(self.device)
        if folder:
            path = f"{folder}{os.pathsep}{path}"
        gpu_ids = [gpu.id for gpu in self.gpus]
        local = variables.local_variables(gpu_ids, ranks, self.cores)
        return {"PATH": path, **local, **variables.without_api_key()}


@dataclass(frozen=True)
class Settings:
    """What the lessons use on this machine, and why.

    Attributes:
        inventory: What the machine has.
        device: "cuda" or "cpu".
        gpus: The GPUs that the lessons use, the emptiest first.
        cores: The CPU cores that they use.
        model: The Hub id of their model.
        dtype: The quickest type here.
        half_dtype: The 16-bit type to use here.
        exact_dtype: float32 where it fits, for comparing answers.
        batch_sizes: The batch sizes that are worth timing here.
        ranks: The number of processes, for parallelism that is written by hand.
        backend: The library through which those processes talk, "nccl" or "gloo".
        engine: vLLM on one device. Each engine is None where it cannot run.
        split_engine: vLLM on several devices.
        cpu_engine: vLLM on the practice cluster.
        tp: The tensor-parallel size for `split_engine`.
        reasons: Sentences that say why these settings were chosen.
    """

    inventory: Inventory
    device: str
    gpus: tuple[Gpu, ...]
    cores: int
    model: str
    dtype: str
    half_dtype: str
    exact_dtype: str
    batch_sizes: tuple[int, ...]
    ranks: int
    backend: str
    engine: Engine | None
    split_engine: Engine | None
    cpu_engine: Engine | None
    tp: int
    reasons: tuple[str, ...]


def cpu_engine(model: str, dtype: str, cores: int) -> Engine:
    options = engine_options.cpu_options()
    assert options.gpu_memory_utilization
    share = options.gpu_memory_utilization
    return Engine("cpu", model, dtype, cores, share, options.kv_cache_memory_bytes)


def _weights_gib(shape: Shape, dtype: str) -> float:
    return shape.parameters * DTYPE_BYTES[dtype] / GIB


def _is_too_old(gpu: Gpu) -> bool:
    return gpu.capability < OLDEST_CAPABILITY


def _usable(gpus: tuple[Gpu, ...], shape: Shape) -> tuple[Gpu, ...]:
    """The GPUs that can each hold the whole model and can work together, the emptiest first."""
    needed_gib = _weights_gib(shape, "float16") + WORKING_GIB
    able = [gpu for gpu in gpus if gpu.free_gib >= needed_gib and not _is_too_old(gpu)]
    able.sort(key=lambda gpu: -gpu.free_gib)
    if able and able[0].is_mig:
        return (able[0],)
    return tuple(gpu for gpu in able if gpu.name == able[0].name)


def _gpu_engine(
    gpus: tuple[Gpu, ...], shape: Shape, dtype: str, cores: int, cache_gib: int | None = None
) -> Engine:
    weights_gib = _weights_gib(shape, dtype)
    fullest = gpus[-1]
    spare_gib = int(fullest.free_gib - weights_gib) - WORKING_GIB
    most_cache_gib = min(GPU_CACHE_GIB, LEAST_CACHE_GIB + spare_gib)
    is_shared = fullest.free_gib < fullest.total_gib - IDLE_GPU_USES_GIB
    if cache_gib is None and is_shared:
        # While it sizes its cache, vLLM would count what other processes allocate as its own.
        cache_gib = most_cache_gib
    if cache_gib:  # the share then sizes nothing, but vLLM still wants that much to be free
        wanted_gib = weights_gib + cache_gib
    else:
        wanted_gib = weights_gib + most_cache_gib + ACTIVATIONS_GIB
    share = math.floor(100 * wanted_gib / fullest.total_gib) / 100
    share = max(0.01, min(0.9, share))
    cache_bytes = cache_gib * GIB if cache_gib else None
    return Engine("cuda", shape.name, dtype, cores, share, cache_bytes, gpus)


def _why_no_gpu(inventory: Inventory) -> str:
    if inventory.gpus and all(map(_is_too_old, inventory.gpus)):
        return (
            f"The {inventory.gpus[0].name} is too old for vLLM and CUDA 13; "
            "ask for a T4 or newer. Using the CPU."
        )
    if inventory.gpus:
        return (
            "Every GPU is too full. Shut down old kernels (see nvidia-smi), "
            "then restart this one. Using the CPU."
        )
    if inventory.nvidia_driver:
        return (
            "There is an NVIDIA driver, but torch sees no GPU, so the CPU is used. Ask Slurm for "
            "a GPU; if nvidia-smi already shows one, run `make setup TARGET=auto` on this node."
        )
    return "No GPU, so a small model runs on the CPU and one process stands for one GPU."


def _which_gpus(inventory: Inventory, gpus: tuple[Gpu, ...]) -> str:
    if gpus[0].is_mig:
        return (
            "This is a MIG slice. Slices cannot work together, so the lessons use one. "
            "Should vLLM refuse it, start Jupyter with CUDA_VISIBLE_DEVICES empty to use the CPU."
        )
    in_use = f"{len(gpus)} x {gpus[0].name} in use"
    unused = len(inventory.gpus) - len(gpus)
    if unused:
        return f"{in_use}; {unused} more are busy or of another kind."
    return f"{in_use}."


def _reasons(settings: Settings, large: Shape) -> tuple[str, ...]:
    inventory = settings.inventory
    if settings.gpus:
        reasons = [_which_gpus(inventory, settings.gpus)]
        if settings.model != large.name:
            reasons.append(
                f"{large.name} needs more free GPU memory, so the small model stands in."
            )
    else:
        reasons = [_why_no_gpu(inventory)]
        if not inventory.cpu_native_bf16:
            reasons.append(
                "This processor has no 16-bit arithmetic of its own, so we compute in float32."
            )
    if inventory.memory_gib < LEAST_MAIN_MEMORY_GIB:
        reasons.append(
            f"Only {inventory.memory_gib:.0f} GiB of main memory: "
            "most lessons with vLLM need up to 8, and lessons 12 and 16 need 10."
        )
    if settings.gpus and settings.split_engine and settings.split_engine.device == "cpu":
        reasons.append(
            "Splitting takes one GPU for each part, so split models run over CPU processes."
        )
    if settings.engine is None:
        reasons.append(
            "No vLLM that can run here (it needs Linux): "
            "lessons 00 to 04 work, the later ones do not."
        )
    return tuple(reasons)


def _for_cpu(inventory: Inventory, shape: Shape, small: Shape) -> Settings:
    """The settings without GPUs. vLLM on a CPU always gets the `small` model."""
    cores = min(inventory.cores, MOST_CORES)
    dtype = "bfloat16" if inventory.cpu_native_bf16 else "float32"
    engine = None
    split_engine = None
    if "cpu" in inventory.vllm_builds:
        engine = cpu_engine(small.name, dtype, cores)
        split_engine = cpu_engine(small.name, "float32", cores)
    return Settings(
        inventory=inventory,
        device="cpu",
        gpus=(),
        cores=cores,
        model=shape.name,
        dtype=dtype,
        half_dtype="bfloat16",
        exact_dtype="float32",
        batch_sizes=(1, 2, 4, 8, 16),
        ranks=2,
        backend="gloo",
        engine=engine,
        split_engine=split_engine,
        cpu_engine=engine,
        tp=small.tp_sizes(small.heads)[1],  # the smallest above 1
        reasons=(),
    )


def _with_gpus(settings: Settings, gpus: tuple[Gpu, ...], shape: Shape) -> Settings:
    dtype = "bfloat16" if gpus[0].native_bf16 else "float16"
    settings = replace(
        settings,
        device="cuda",
        gpus=gpus,
        dtype=dtype,
        half_dtype=dtype,
        batch_sizes=(1, 4, 16, 64),
        ranks=4 if len(gpus) >= 4 else 2,
        backend="nccl" if len(gpus) >= 2 else "gloo",
    )
    if "cuda" not in settings.inventory.vllm_builds:
        return settings
    settings = replace(settings, engine=_gpu_engine(gpus[:1], shape, dtype, settings.cores))
    tp = shape.tp_sizes(len(gpus))[-1]
    if tp == 1:
        return settings
    split_engine = _gpu_engine(gpus, shape, dtype, settings.cores, SPLIT_GPU_CACHE_GIB)
    return replace(settings, tp=tp, split_engine=split_engine)


def choose(inventory: Inventory, small: Shape, large: Shape, insist: bool = False) -> Settings:
    """Use `large` on GPUs that have room for it, and otherwise `small`.

    With `insist`, a machine with no GPU uses `large` too.
    """
    shape = large
    gpus = _usable(inventory.gpus, large)
    if not gpus and (inventory.gpus or not insist):
        shape = small
        gpus = _usable(inventory.gpus, small)

    settings = _for_cpu(inventory, shape, small)
    if gpus:
        settings = _with_gpus(settings, gpus, shape)
    free_gib = gpus[0].free_gib if gpus else inventory.memory_gib
    if shape is not small and _weights_gib(shape, "float32") + WORKING_GIB > free_gib:
        settings = replace(settings, exact_dtype=settings.dtype)
    return replace(settings, reasons=_reasons(settings, large))
