"""How vLLM's kernels hold experts in MXFP4, which differs by GPU and by release."""

from shardlab.gpu_specs import GpuSpec, generation, is_amd
from shardlab.memory.weights.sizes import ExpertPadding, Weights


def uses_triton(weights: Weights, gpu: GpuSpec) -> bool:
    """Whether the experts are in MXFP4, and get the Triton kernels for Hopper."""
    is_mxfp4 = weights.format is not None and weights.format.name == "mxfp4"
    return is_mxfp4 and weights.shape.family == "gpt_oss" and generation(gpu) == 9


def padding(weights: Weights, gpu: GpuSpec, version: tuple[int, ...]) -> ExpertPadding:
    if uses_triton(weights, gpu):
        return ExpertPadding(
            width=64,
            hidden=1,
            inputs=128 if (0, 19) <= version < (0, 22) else 1,
            scale_rows=256,
            scale_columns=4 if version >= (0, 26) else 2,
            keeps_stored_scales=version < (0, 25),
            has_float32_biases=True,
        )
    is_early_trtllm = generation(gpu) == 10 and version < (0, 27)
    if is_amd(gpu) or is_early_trtllm:
        return ExpertPadding(width=256, hidden=256)
    return ExpertPadding(width=128, hidden=256)  # Marlin, or FlashInfer's TensorRT-LLM kernels
