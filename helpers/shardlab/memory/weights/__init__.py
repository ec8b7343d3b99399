"""Stage 2: the weights, in the format in which the engine holds them."""

from dataclasses import replace

from shardlab.gpu_specs import GpuSpec
from shardlab.memory.weights import formats
from shardlab.memory.weights.sizes import Weights
from shardlab.models.shape import Shape


def _unpacked_from_fp8(shape: Shape, gpu: GpuSpec) -> Shape:
    assumption = (
        f"The {gpu.name} has no FP8 arithmetic, so transformers holds the weights in "
        "16 bits. vLLM does not."
    )
    return replace(
        shape,
        stack=tuple(layer._replace(stored=()) for layer in shape.stack),
        assumptions=(*shape.assumptions, assumption),
    )


def weights_of(
    shape: Shape,
    gpu: GpuSpec,
    engine: str,
    version: tuple[int, ...],
    dtype: str,
    quantization: str | None,
) -> Weights:
    """`quantization` is the format that is asked for. The result's shape says what that changed."""
    if quantization in formats.READY_MADE and not shape.quantization:
        shape = formats.as_if_quantized(shape, quantization)
    form = formats.format_of(shape, quantization)
    if engine == "vllm" or form is None:
        return Weights(shape, form, dtype)

    if form.name == "fp8" and not gpu.native_fp8:
        return Weights(_unpacked_from_fp8(shape, gpu), None, dtype)
    uses_bitsandbytes = form.name in ("nf4", "int8") and not shape.quantization
    if uses_bitsandbytes and shape.has_experts and version >= (5, 0):
        form = replace(form, kept=frozenset({"experts"}))
    return Weights(shape, form, dtype)
