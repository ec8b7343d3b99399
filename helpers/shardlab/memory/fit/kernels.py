"""Which formats of weights and cache start on which GPUs in the pinned vLLM. Only this decides it.

tests/stack/test_kernels.py holds it against vLLM's own choice of kernels on simulated GPUs.
No kernel runs there, so the failure of INT8 on Blackwell comes from public reports.
"""

import re
from collections.abc import Iterator

from shardlab.gpu_specs import GpuSpec, is_amd
from shardlab.memory.fit import deep_gemm
from shardlab.memory.weights.schemes import NO_BITSANDBYTES, Scheme, asks_for_fp8_cache, schemes_of
from shardlab.memory.workloads import Counted

FIRST_VERSION = (0, 32)  # nothing here is claimed of older releases
ARCHITECTURES = ("7.5", "8.0", "8.9", "9.0", "10.0", "12.0", "gfx90a", "gfx942")

# One mark for each of those. y: starts. e: starts with a kernel that emulates it. -: fails.
_MARKS = {
    Scheme.FP8: "y y y y y y - y",
    Scheme.FP8_BLOCKS: "y y y y y y e y",
    Scheme.FP8_FBGEMM: "- - y y y y - y",
    Scheme.FP8_MODELOPT: "- y y y y y - y",
    Scheme.FP8_WEIGHTS: "y y y y y y - -",
    Scheme.FP8_WEIGHTS_OF_EXPERTS: "- - - - - - - -",
    Scheme.INT8: "y y y y - - y y",
    Scheme.INT_WEIGHTS: "y y y y y y y y",
    Scheme.INT_UNGROUPED_EXPERTS: "y y y y y y - -",
    Scheme.INT4_FP8: "- - - y - - - -",
    Scheme.NVFP4: "y y y y y y e e",
    Scheme.NVFP4_WEIGHTS: "y y y y y y - -",
    Scheme.MXFP4: "- y y y y y y y",
    Scheme.REORDERED: "- - - - - - - -",
    Scheme.UNUSUAL_GPTQ: "- - - - - - - -",
    Scheme.BITSANDBYTES: "- - - - - - - -",
    Scheme.FOREIGN: "- - - - - - - -",
}
WEIGHTS = {
    scheme: dict(zip(ARCHITECTURES, marks.split(), strict=True)) for scheme, marks in _MARKS.items()
}

_ANY_GPU = "Use the unquantized model, or an AWQ checkpoint."
_INSTEAD_OF_FBGEMM = (
    "Use an FP8 checkpoint in the compressed-tensors format. For Llama 3.1 405B, that is "
    "RedHatAI/Meta-Llama-3.1-405B-Instruct-FP8-dynamic."
)
_GET_KERNELS = (
    "vLLM's own image has FlashInfer's kernels. Anywhere else, vLLM compiles them with nvcc, "
    "unless you first run: vllm download-kernels"
)
_TRITON_ATTENTION = "TRITON_ATTN"
_WITH_SPARSE_ATTENTION = ("9.0", "10.0", "12.0", "gfx942")


def _column(gpu: GpuSpec) -> str | None:
    """The newest of ARCHITECTURES whose kernels this GPU runs. None if we cannot tell."""
    if is_amd(gpu) or not gpu.architecture:
        return gpu.architecture if gpu.architecture in ARCHITECTURES else None
    of_nvidia = [name for name in ARCHITECTURES if not name.startswith("gfx")]
    reached = [name for name in of_nvidia if float(name) <= float(gpu.architecture)]
    return reached[-1] if reached else None


def _applies(workload: Counted) -> bool:
    return workload.engine == "vllm" and workload.version >= FIRST_VERSION


def _schemes_of(workload: Counted) -> list[Scheme | None]:
    shape = workload.shape
    at_load = workload.weights.quantized_at_load
    return list(dict.fromkeys(schemes_of(shape.quantization, at_load, shape.has_experts)))


def _refusal(scheme: Scheme, workload: Counted, column: str) -> str:
    if scheme == Scheme.BITSANDBYTES:
        return NO_BITSANDBYTES
    if set(WEIGHTS[scheme].values()) == {"-"}:
        return f"This vLLM cannot load this format on any GPU: {scheme}. {_ANY_GPU}"
    way_out = _ANY_GPU
    if workload.weights.quantized_at_load:
        way_out = "Leave --quantization out, or use an AWQ checkpoint."
    elif scheme == Scheme.FP8_FBGEMM and WEIGHTS[Scheme.FP8][column] == "y":
        way_out = _INSTEAD_OF_FBGEMM
    return f"This vLLM cannot run {scheme} weights on the {workload.gpu.name}. {way_out}"


def _obstacles_of_dtype(workload: Counted, schemes: list[Scheme | None]) -> Iterator[str]:
    if Scheme.MXFP4 in schemes and workload.weights.dtype != "bfloat16":
        yield "vLLM runs MXFP4 only with bfloat16. Leave --dtype out."
    # compressed-tensors alone passes vLLM's check of the type.
    is_checked = workload.shape.quantization.get("quant_method") != "compressed-tensors"
    if any(schemes) and is_checked and workload.weights.dtype == "float32":
        yield (
            "vLLM cannot compute with this format in float32. "
            "Use the unquantized model, or bfloat16 on a GPU that has it."
        )


def _chosen_attention(workload: Counted) -> str | None:
    """The attention back end in the user's or the site's flags, in any of vLLM's spellings."""
    flags = " ".join(workload.options.other_flags)
    found = re.findall(r"(?:--attention|-ac\b)\S*?(?: \{\S*?)?backend\W+(\w+)", flags)
    return found[-1].upper() if found else None


def _needs_triton_attention(workload: Counted) -> bool:
    """Below Hopper, nothing else has attention with sinks, a latent cache or very wide heads."""
    shape = workload.shape
    is_special = shape.family in ("gpt_oss", "gemma4_text") or shape.is_latent
    return is_special or _chosen_attention(workload) == _TRITON_ATTENTION


def _obstacles_of_cache(workload: Counted, column: str) -> Iterator[str]:
    gpu = workload.gpu
    if workload.cache.dtype == "bfloat16" and not gpu.native_bf16:
        yield f"The {gpu.name} has no bfloat16 for the cache. Leave --kv-cache-dtype out."
    if workload.shape.is_compressed and not workload.cache.is_fp8:
        yield "vLLM keeps this model's cache only in FP8. Leave --kv-cache-dtype out."
    # Triton reads an FP8 cache from Ada on, and FlashInfer from Ampere on.
    is_unread = column == "7.5" or (column == "8.0" and _needs_triton_attention(workload))
    if workload.cache.is_fp8 and is_unread:
        yield (
            f"On the {gpu.name}, vLLM has no attention kernel for this model with an FP8 cache. "
            f"Give --kv-cache-dtype {'bfloat16' if gpu.native_bf16 else 'float16'}."
        )
    elif workload.cache.dtype == "fp8_e5m2" and not _takes_e5m2(workload):
        yield "vLLM refuses an fp8_e5m2 cache for this model. Give --kv-cache-dtype fp8."


def _takes_e5m2(workload: Counted) -> bool:
    config = workload.shape.quantization
    may_have_scales = config.get("quant_method") in ("fp8", "modelopt")
    return not (workload.shape.is_latent or may_have_scales or asks_for_fp8_cache(config))


def obstacles(workload: Counted) -> list[str]:
    """Why vLLM has no kernel for this workload, in any layout and with any memory."""
    if not _applies(workload):
        return []
    gpu = workload.gpu
    schemes = _schemes_of(workload)
    column = _column(gpu)
    if column is None:
        if gpu.architecture and not is_amd(gpu):
            return [f"This vLLM needs a T4 or newer. On the {gpu.name}, use --engine transformers."]
        return [NO_BITSANDBYTES] if Scheme.BITSANDBYTES in schemes else []
    if workload.shape.is_sparse and column not in _WITH_SPARSE_ATTENTION:
        return [
            f"vLLM has no kernel for this model's sparse attention on the {gpu.name}. Use Hopper, "
            "Blackwell or an MI300, or a model without it, such as DeepSeek-R1 or GLM-4.7."
        ]
    refused = [scheme for scheme in schemes if scheme and WEIGHTS[scheme][column] == "-"]
    if refused:
        return [_refusal(scheme, workload, column) for scheme in refused]
    return [*_obstacles_of_dtype(workload, schemes), *_obstacles_of_cache(workload, column)]


def _defaults_to_flashinfer(workload: Counted) -> bool:
    """vLLM takes FlashInfer's attention without asking whether its kernels can be had."""
    column = _column(workload.gpu)
    if _chosen_attention(workload) or not _applies(workload) or obstacles(workload):
        return False
    if workload.shape.family == "gemma4_text":  # vLLM sets another back end for it
        return False
    if column == "10.0" or (column == "12.0" and workload.shape.is_sparse):
        return True
    if workload.shape.is_latent or workload.weights.dtype == "float32":
        return False
    if workload.shape.family == "gpt_oss" and column != "9.0":
        return column == "12.0"
    if column == "9.0":
        return workload.cache.dtype == "fp8_e5m2"
    return workload.cache.is_fp8 and column in ("8.0", "8.9", "12.0")


def attention_backend(workload: Counted) -> str | None:
    """The back end with which vLLM starts without nvcc, where that costs little."""
    # On a B200, FlashInfer is the fast path for everything, and so it stays.
    has_other_kernel = _column(workload.gpu) not in ("8.0", "10.0")
    if workload.shape.is_sparse:
        return None
    return _TRITON_ATTENTION if has_other_kernel and _defaults_to_flashinfer(workload) else None


def _warnings_on_attention(workload: Counted) -> Iterator[str]:
    gpu = workload.gpu
    if attention_backend(workload):
        yield (
            f"The plan adds --attention-backend {_TRITON_ATTENTION}, because vLLM would choose "
            "FlashInfer here, which may need nvcc."
        )
    elif _defaults_to_flashinfer(workload) and _column(gpu) == "8.0":
        yield f"On the {gpu.name}, only FlashInfer reads an FP8 cache. {_GET_KERNELS}"
    elif _defaults_to_flashinfer(workload):
        # For sparse attention with a 16-bit cache, a B200 takes FlashMLA above 16 heads a GPU.
        depends_on_tp = (
            workload.shape.is_sparse and _column(gpu) == "10.0" and not workload.cache.is_fp8
        )
        uses = "may use" if depends_on_tp else "uses"
        yield f"On the {gpu.name}, vLLM {uses} FlashInfer for attention. {_GET_KERNELS}"
    elif workload.cache.is_fp8 and _column(gpu) == "gfx90a":
        yield f"The {gpu.name} has no FP8 arithmetic. Try an FP8 cache in a short job first."


def warnings(workload: Counted) -> Iterator[str]:
    """What may stop a start that the table allows, and what to do about it."""
    if not _applies(workload) or obstacles(workload):
        return
    column = _column(workload.gpu)
    for scheme in _schemes_of(workload):
        if scheme is None or column is None:
            yield (
                "The planner cannot tell whether vLLM has a kernel for this format on the "
                f"{workload.gpu.name}. Try it in a short job first."
            )
        elif WEIGHTS[scheme][column] == "e":
            yield (
                f"On the {workload.gpu.name}, vLLM only emulates {scheme}, which is slow. "
                "Try it in a short job first, or use an AWQ checkpoint."
            )
    yield from _warnings_on_attention(workload)
    yield from deep_gemm.warnings(workload)
