"""The single changes that would make a layout fit."""

from collections.abc import Iterator
from dataclasses import replace

from shardlab.memory.fit import Fit, kernels
from shardlab.memory.layout import search
from shardlab.memory.report.plan import gpus_text
from shardlab.memory.weights import weights_of
from shardlab.memory.workloads import Counted

# For each engine, from the largest to the smallest.
_SMALLER_FORMATS = {"vllm": ["fp8", "awq"], "transformers": ["int8", "nf4"]}
_SHORTEST_USEFUL_CONTEXT = 1024


def _smaller_workloads(fit: Fit) -> Iterator[tuple[str, Counted]]:
    """Each option that saves memory, and the workload with it."""
    workload = fit.workload
    if workload.engine == "vllm" and not workload.cache.is_fp8 and workload.gpu.native_fp8:
        in_fp8 = replace(workload.cache, dtype="fp8")
        yield "--kv-cache-dtype fp8", replace(workload, cache=in_fp8)
    if workload.shape.quantization:
        return
    formats = _SMALLER_FORMATS[workload.engine]
    if workload.weights.quantized_at_load in formats:
        formats = formats[formats.index(workload.weights.quantized_at_load) + 1 :]
    dtype = workload.weights.dtype
    for name in formats:
        weights = weights_of(
            workload.shape, workload.gpu, workload.engine, workload.version, dtype, name
        )
        shape = weights.shape
        if not (shape.tp_problem(fit.tp) or shape.expert_problem(fit.ranks.of_experts)):
            yield f"--quantization {name}", workload.with_weights(weights)


def _with_room(change: str, result: Fit) -> str:
    return f"{change}: room for {result.requests:.1f} requests"


def _useful_context(workload: Counted) -> int:
    """A shorter context than this is no remedy."""
    if workload.load:
        return workload.load.least_context
    return max(1, min(_SHORTEST_USEFUL_CONTEXT, workload.context // 8))


def remedies_for(fit: Fit, longest_context: int) -> Iterator[str]:
    """The cheapest comes first: a flag, then some quality, then more hardware."""
    if fit.verdict == "fits":
        return
    workload = fit.workload
    has_kernels = not kernels.obstacles(workload)  # without them, more memory cures nothing
    if longest_context >= _useful_context(workload) and has_kernels:
        yield f"--max-model-len {longest_context}: a shorter context"
    for change, smaller in _smaller_workloads(fit):
        result = fit.again(smaller)
        if result.verdict != "fits" or kernels.obstacles(smaller):
            continue
        remedy = _with_room(change, result)
        backend = kernels.attention_backend(smaller)
        if backend != kernels.attention_backend(workload):
            remedy += f"; vLLM then needs --attention-backend {backend}"
        yield remedy
    if has_kernels:
        larger = search.fewest_gpus(workload, allow_tight=False)
        if larger.verdict == "fits":
            yield _with_room(gpus_text(larger, workload.gpu.name, workload.engine), larger)
