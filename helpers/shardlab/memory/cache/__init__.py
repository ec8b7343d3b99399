"""Stage 2, beside the weights: the KV cache of one request."""

from shardlab.gpu_specs import GpuSpec
from shardlab.memory.cache.sizes import KvCache
from shardlab.memory.weights import schemes
from shardlab.memory.weights.sizes import Weights
from shardlab.models.shape import Shape


def _default_dtype(shape: Shape, gpu: GpuSpec, engine: str) -> str:
    if engine != "vllm":
        return "auto"
    is_glm_on_b200 = shape.family == "glm_moe_dsa" and gpu.architecture == "10.0"
    has_only_fp8_kernel = shape.is_compressed or (shape.is_sparse and gpu.architecture == "12.0")
    if schemes.asks_for_fp8_cache(shape.quantization) or is_glm_on_b200 or has_only_fp8_kernel:
        return "fp8"
    return "auto"


def cache_of(weights: Weights, gpu: GpuSpec, engine: str, dtype: str | None) -> KvCache:
    """The cache in the type that is asked for, or else in the one that the engine chooses."""
    shape = weights.shape
    return KvCache(shape, gpu, dtype or _default_dtype(shape, gpu, engine), weights.dtype)
