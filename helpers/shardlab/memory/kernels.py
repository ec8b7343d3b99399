"""Which formats of weights and cache start on which GPUs in the pinned vLLM. Only this decides it.

tests/stack/test_kernels.py holds it against vLLM's own choice of kernels on simulated GPUs.
"""

import re
from collections.abc import Iterator

from shardlab.gpu_specs import GpuSpec, is_amd
from shardlab.memory import deep_gemm, schemes
from shardlab.memory.scenario import Scenario
from shardlab.memory.schemes import Scheme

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

NO_BITSANDBYTES = (
    "This vLLM has no bitsandbytes built in. Use an AWQ checkpoint, or --engine transformers."
)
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


def _applies(scenario: Scenario) -> bool:
    return scenario.engine == "vllm" and scenario.version >= FIRST_VERSION


def _schemes_of(scenario: Scenario) -> list[Scheme | None]:
    shape = scenario.shape
    at_load = scenario.load_time_quantization
    return list(dict.fromkeys(schemes.schemes_of(shape.quantization, at_load, shape.has_experts)))


def _refusal(scheme: Scheme, scenario: Scenario, column: str) -> str:
    if scheme == Scheme.BITSANDBYTES:
        return NO_BITSANDBYTES
    if set(WEIGHTS[scheme].values()) == {"-"}:
        return f"This vLLM cannot load this format on any GPU: {scheme}. {_ANY_GPU}"
    way_out = _ANY_GPU
    if scenario.load_time_quantization:
        way_out = "Leave --quantization out, or use an AWQ checkpoint."
    elif scheme == Scheme.FP8_FBGEMM and WEIGHTS[Scheme.FP8][column] == "y":
        way_out = _INSTEAD_OF_FBGEMM
    return f"This vLLM cannot run {scheme} weights on the {scenario.gpu.name}. {way_out}"


def _obstacles_of_dtype(scenario: Scenario, schemes: list[Scheme | None]) -> Iterator[str]:
    if Scheme.MXFP4 in schemes and scenario.dtype != "bfloat16":
        yield "vLLM runs MXFP4 only with bfloat16. Leave --dtype out."
    # compressed-tensors alone passes vLLM's check of the type.
    is_checked = scenario.shape.quantization.get("quant_method") != "compressed-tensors"
    if any(schemes) and is_checked and scenario.dtype == "float32":
        yield (
            "vLLM cannot compute with this format in float32. "
            "Use the unquantized model, or bfloat16 on a GPU that has it."
        )


def _has_fp8_cache(scenario: Scenario) -> bool:
    return scenario.cache_number_bytes == 1


def unpacks_latent_cache(scenario: Scenario) -> bool:
    """Whether the kernel for sparse attention reads a prompt's FP8 cache through a 16-bit copy."""
    is_packed_latent = scenario.shape.is_latent and packs_latent_cache(scenario)
    return is_packed_latent and _column(scenario.gpu) == "9.0"


def packs_latent_cache(scenario: Scenario) -> bool:
    """Whether the GPU's kernel for sparse attention has a layout of its own for an FP8 cache."""
    is_fp8_and_sparse = scenario.shape.is_sparse and _has_fp8_cache(scenario)
    return is_fp8_and_sparse and _column(scenario.gpu) in ("9.0", "12.0")


def _chosen_attention(scenario: Scenario) -> str | None:
    """The attention back end in the user's or the site's flags, in any of vLLM's spellings."""
    flags = " ".join(scenario.options.other_flags)
    found = re.findall(r"(?:--attention|-ac\b)\S*?(?: \{\S*?)?backend\W+(\w+)", flags)
    return found[-1].upper() if found else None


def _needs_triton_attention(scenario: Scenario) -> bool:
    """Below Hopper, nothing else has attention with sinks, a latent cache or very wide heads."""
    shape = scenario.shape
    is_special = shape.family in ("gpt_oss", "gemma4_text") or shape.is_latent
    return is_special or _chosen_attention(scenario) == _TRITON_ATTENTION


def _obstacles_of_cache(scenario: Scenario, column: str) -> Iterator[str]:
    gpu = scenario.gpu
    if scenario.cache_dtype == "bfloat16" and not gpu.native_bf16:
        yield f"The {gpu.name} has no bfloat16 for the cache. Leave --kv-cache-dtype out."
    if scenario.shape.is_compressed and not _has_fp8_cache(scenario):
        yield "vLLM keeps this model's cache only in FP8. Leave --kv-cache-dtype out."
    # Triton reads an FP8 cache from Ada on, and FlashInfer from Ampere on.
    is_unread = column == "7.5" or (column == "8.0" and _needs_triton_attention(scenario))
    if _has_fp8_cache(scenario) and is_unread:
        yield (
            f"On the {gpu.name}, vLLM has no attention kernel for this model with an FP8 cache. "
            f"Give --kv-cache-dtype {'bfloat16' if gpu.native_bf16 else 'float16'}."
        )
    elif scenario.cache_dtype == "fp8_e5m2" and not _takes_e5m2(scenario):
        yield "vLLM refuses an fp8_e5m2 cache for this model. Give --kv-cache-dtype fp8."


def _takes_e5m2(scenario: Scenario) -> bool:
    config = scenario.shape.quantization
    may_have_scales = config.get("quant_method") in ("fp8", "modelopt")
    return not (scenario.shape.is_latent or may_have_scales or schemes.asks_for_fp8_cache(config))


def obstacles(scenario: Scenario) -> list[str]:
    """Why vLLM has no kernel for this scenario, in any layout and with any memory."""
    if not _applies(scenario):
        return []
    gpu = scenario.gpu
    schemes = _schemes_of(scenario)
    column = _column(gpu)
    if column is None:
        if gpu.architecture and not is_amd(gpu):
            return [f"This vLLM needs a T4 or newer. On the {gpu.name}, use --engine transformers."]
        return [NO_BITSANDBYTES] if Scheme.BITSANDBYTES in schemes else []
    if scenario.shape.is_sparse and column not in _WITH_SPARSE_ATTENTION:
        return [
            f"vLLM has no kernel for this model's sparse attention on the {gpu.name}. Use Hopper, "
            "Blackwell or an MI300, or a model without it, such as DeepSeek-R1 or GLM-4.7."
        ]
    refused = [scheme for scheme in schemes if scheme and WEIGHTS[scheme][column] == "-"]
    if refused:
        return [_refusal(scheme, scenario, column) for scheme in refused]
    return [*_obstacles_of_dtype(scenario, schemes), *_obstacles_of_cache(scenario, column)]


def _defaults_to_flashinfer(scenario: Scenario) -> bool:
    """vLLM takes FlashInfer's attention without asking whether its kernels can be had."""
    column = _column(scenario.gpu)
    if _chosen_attention(scenario) or not _applies(scenario) or obstacles(scenario):
        return False
    if scenario.shape.family == "gemma4_text":  # vLLM sets another back end for it
        return False
    if column == "10.0" or (column == "12.0" and scenario.shape.is_sparse):
        return True
    if scenario.shape.is_latent or scenario.dtype == "float32":
        return False
    if scenario.shape.family == "gpt_oss" and column != "9.0":
        return column == "12.0"
    if column == "9.0":
        return scenario.cache_dtype == "fp8_e5m2"
    return _has_fp8_cache(scenario) and column in ("8.0", "8.9", "12.0")


def attention_backend(scenario: Scenario) -> str | None:
    """The back end with which vLLM starts without nvcc, where that costs little."""
    # On a B200, FlashInfer is the fast path for everything, and so it stays.
    has_other_kernel = _column(scenario.gpu) not in ("8.0", "10.0")
    if scenario.shape.is_sparse:
        return None
    return _TRITON_ATTENTION if has_other_kernel and _defaults_to_flashinfer(scenario) else None


def _warnings_on_attention(scenario: Scenario) -> Iterator[str]:
    gpu = scenario.gpu
    if attention_backend(scenario):
        yield (
            f"The plan adds --attention-backend {_TRITON_ATTENTION}, because vLLM would choose "
            "FlashInfer here, which may need nvcc."
        )
    elif _defaults_to_flashinfer(scenario) and _column(gpu) == "8.0":
        yield f"On the {gpu.name}, only FlashInfer reads an FP8 cache. {_GET_KERNELS}"
    elif _defaults_to_flashinfer(scenario):
        # For sparse attention with a 16-bit cache, a B200 takes FlashMLA above 16 heads a GPU.
        depends_on_tp = (
            scenario.shape.is_sparse and _column(gpu) == "10.0" and not _has_fp8_cache(scenario)
        )
        uses = "may use" if depends_on_tp else "uses"
        yield f"On the {gpu.name}, vLLM {uses} FlashInfer for attention. {_GET_KERNELS}"
    elif _has_fp8_cache(scenario) and _column(gpu) == "gfx90a":
        yield f"The {gpu.name} has no FP8 arithmetic. Try an FP8 cache in a short job first."


def warnings(scenario: Scenario) -> Iterator[str]:
    """What may stop a start that the table allows, and what to do about it."""
    if not _applies(scenario) or obstacles(scenario):
        return
    column = _column(scenario.gpu)
    for scheme in _schemes_of(scenario):
        if scheme is None or column is None:
            yield (
                "The planner cannot tell whether vLLM has a kernel for this format on the "
                f"{scenario.gpu.name}. Try it in a short job first."
            )
        elif WEIGHTS[scheme][column] == "e":
            yield (
                f"On the {scenario.gpu.name}, vLLM only emulates {scheme}, which is slow. "
                "Try it in a short job first, or use an AWQ checkpoint."
            )
    yield from _warnings_on_attention(scenario)
    yield from deep_gemm.warnings(scenario)
