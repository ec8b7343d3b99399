"""How each release of vLLM runs a model, as far as that changes its memory."""

from shardlab.gpu_specs import GpuSpec
from shardlab.memory.workloads import Counted

FIRST_VERSION_WITH_V1_ENGINE = (0, 8)
FIRST_VERSION_WITH_GROWING_CACHE = (0, 34)
_V0_LONGEST_UNCHUNKED = 32768

# vLLM's default limits depend on the GPU's memory.
_LARGE_GPU_GIB = 70
_HUGE_GPU_GIB = 160


def is_large(gpu: GpuSpec) -> bool:
    return gpu.memory_gib >= _LARGE_GPU_GIB and not gpu.name.startswith("A100")


def _default_batch_limits(gpu: GpuSpec) -> tuple[int, int]:
    if not is_large(gpu):
        return 256, 2048
    if gpu.memory_gib < _HUGE_GPU_GIB:
        return 1024, 8192
    return 1024, 16384


def _v0_batch_limits(context: int) -> tuple[int, int]:
    """vLLM's first engine read a whole context at once, unless that was very long."""
    if context > _V0_LONGEST_UNCHUNKED:
        return 256, 2048
    return 256, max(context, 2048)


def batch_limits(workload: Counted) -> tuple[int, int]:
    """The most requests and the most tokens in one step, as asked for or else by default."""
    if workload.version < FIRST_VERSION_WITH_V1_ENGINE:
        requests, tokens = _v0_batch_limits(workload.context)
    else:
        requests, tokens = _default_batch_limits(workload.gpu)
    options = workload.options
    return options.max_num_seqs or requests, options.max_num_batched_tokens or tokens


def is_second(workload: Counted) -> bool:
    """Whether vLLM uses its second model runner (V2), which came to a few families at a time."""
    shape = workload.shape
    version = workload.version
    if version >= (0, 29):
        return True
    if version >= (0, 24) and shape.family in ("deepseek_v2", "qwen2_moe", "granitemoe"):
        return True
    if version >= (0, 25):
        return not (shape.has_experts or shape.is_hybrid)
    if version < (0, 24) and workload.weights.format:
        return False
    if shape.family in ("llama", "mistral"):
        return version >= (0, 23)
    return shape.family == "qwen3" and version >= (0, 22)


def has_growing_cache(workload: Counted) -> bool:
    """Whether vLLM sizes the cache last, from what is free after real steps and the CUDA graphs."""
    is_fixed = workload.options.kv_cache_memory_bytes is not None
    return workload.version >= FIRST_VERSION_WITH_GROWING_CACHE and not is_fixed
