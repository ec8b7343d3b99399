"""Stage 1: the model's shape, as an engine loads it. `shardlab.models` reads it from the config."""

from dataclasses import replace

from shardlab import InputError
from shardlab.gpu_specs import GpuSpec
from shardlab.models.shape import Shape
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.releases import RELEASE

NO_FLOAT16 = ("gemma2", "gemma3_text")  # the activations of these families overflow it
_TRANSFORMERS_CONTEXT = 4096


def as_loaded(shape: Shape, engine: str, options: EngineOptions) -> Shape:
    """The shape without a vision tower, or with whole experts, where the options say so."""
    if options.language_model_only:
        shape = replace(shape, tower=None)
    if not options.enable_expert_parallel:
        return shape
    if engine != "vllm":
        raise InputError("--expert-parallel is vLLM's. Leave it out, or use --engine vllm.")
    if not shape.has_experts:
        raise InputError(f"{shape.name} has no experts. Leave --expert-parallel out.")
    return replace(shape, whole_experts=True)


def default_dtype(shape: Shape, gpu: GpuSpec, engine: str) -> str:
    """The type that the engine computes in, unless it is told otherwise."""
    dtype = shape.dtype
    if engine == "vllm" and dtype == "float32":  # vLLM halves such a checkpoint by itself
        dtype = "bfloat16"
    if dtype == "bfloat16" and not gpu.native_bf16:
        return "float32" if shape.family in NO_FLOAT16 else "float16"
    return dtype


def default_context(shape: Shape, engine: str) -> int:
    """vLLM insists on room for the longest request. transformers takes memory as it needs it."""
    if engine == "vllm":
        return shape.max_context
    return min(shape.max_context, _TRANSFORMERS_CONTEXT)


def too_old(shape: Shape, version: tuple[int, ...]) -> str | None:
    """Why this release of vLLM cannot load the model's family, or None."""
    if version >= shape.first_vllm:
        return None
    return (
        f"vLLM {version[0]}.{version[1]} is too old for this model, which needs "
        f"{shape.first_vllm[0]}.{shape.first_vllm[1]} or later. "
        f"Use an image or an environment with vLLM {RELEASE}."
    )
