"""Engine options as typed values, and their spelling as vLLM's flags and keyword arguments."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from shardlab import InputError
from shardlab.plumbing.units import MIB
from shardlab.vllm.releases import VERSION

GPU_BLOCK_TOKENS = 16  # vLLM hands out its KV cache in blocks of this many tokens
CPU_BLOCK_TOKENS = 128
SMALLEST_CPU_BLOCK_TOKENS = 32
LONGEST_THAT_FITS = -1  # as max_model_len, vLLM takes the longest context that its cache holds
MOST_CONTEXT_TOKENS = 100_000_000

DTYPE_SPELLINGS = {
    "auto": None,
    "float32": "float32",
    "bfloat16": "bfloat16",
    "float16": "float16",
    "fp32": "float32",
    "float": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
}
CACHE_DTYPES = ("auto", "fp8", "fp8_e4m3", "fp8_e5m2", "bfloat16", "float16")
QUANTIZATIONS = ("nf4", "int8", "fp8", "awq", "gptq")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """An engine's options, apart from its model and layout. None leaves the choice to vLLM."""

    dtype: str | None = None
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    gpu_memory_utilization: float | None = None
    kv_cache_memory_bytes: int | None = None
    max_num_batched_tokens: int | None = None
    compilation_config: Mapping[str, Any] | None = None
    enforce_eager: bool | None = None
    kv_cache_dtype: str | None = None
    quantization: str | None = None  # one of QUANTIZATIONS, which `keywords` translates
    allow_deprecated_quantization: bool | None = None
    attention_backend: str | None = None  # the planner's choice; a user's is among other_flags
    reasoning_parser: str | None = None  # likewise
    enable_expert_parallel: bool | None = None
    language_model_only: bool | None = None  # no vision tower is loaded
    # Flags that have no field above. They go to `vllm serve` as they are.
    other_flags: tuple[str, ...] = ()
    # The names of options that change the memory needed in a way that the planner does not count.
    uncounted: tuple[str, ...] = ()

    def _chosen(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        del values["other_flags"], values["uncounted"]
        return {name: value for name, value in values.items() if value is not None}

    def over(self, defaults: "EngineOptions") -> "EngineOptions":
        """These options, with `defaults` for whatever they leave open."""
        return EngineOptions(
            **(defaults._chosen() | self._chosen()),
            other_flags=defaults.other_flags + self.other_flags,  # in vLLM, the later flag wins
            uncounted=defaults.uncounted + self.uncounted,
        )

    def keywords(self, version: tuple[int, ...] = VERSION) -> dict[str, Any]:
        """Keyword arguments for `vllm.LLM`."""
        keywords = self._chosen()
        if self.quantization:
            keywords["quantization"] = _quantization_name(self.quantization, version)
        return keywords

    def flags(self, version: tuple[int, ...] = VERSION) -> list[str]:
        """Flags for `vllm serve`."""
        flags = []
        for keyword, value in self.keywords(version).items():
            name = keyword.replace("_", "-")
            if value is True:
                flags.append(f"--{name}")
            elif value is False:
                flags.append(f"--no-{name}")
            else:
                flags += [f"--{name}", _as_text(value)]
        return [*flags, *self.other_flags]


def _as_text(value: object) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)


def _quantization_name(quantization: str, version: tuple[int, ...]) -> str:
    if quantization in ("nf4", "int8"):
        return "bitsandbytes"
    if quantization == "fp8" and version >= (0, 32):
        return "fp8_per_tensor"  # plain "fp8" now means a checkpoint that is stored in FP8
    return quantization


def cpu_options(dtype: str = "float32") -> EngineOptions:
    """Options with which a small model starts quickly on a CPU, in any layout."""
    return EngineOptions(
        dtype=dtype,
        max_model_len=1024,
        max_num_seqs=32,
        gpu_memory_utilization=0.1,
        kv_cache_memory_bytes=256 * MIB,
        max_num_batched_tokens=1024,
        # In mode 1 the CPU build neither traces nor compiles the model, but it still does the
        # warm-up run. Mode 0 skips that run, and pipeline stages then fail on the first request.
        compilation_config={"mode": 1, "backend": "eager"},
    )


def cpu_batch_options(cache_bytes: int, pp: int) -> EngineOptions:
    """For a whole file of prompts on a CPU, where the prompts set the context."""
    options = replace(cpu_options(), dtype=None, max_model_len=None)
    if pp == 1:  # it needs no warm-up run, and so no limits that keep one short
        options = EngineOptions(
            gpu_memory_utilization=options.gpu_memory_utilization, enforce_eager=True
        )
    return replace(options, kv_cache_memory_bytes=cache_bytes)


def _one_of(option: str, value: str, allowed: Collection[str]) -> str:
    name = value.lower()
    if name not in allowed:
        raise InputError(f"--{option} {value} is unknown. Use one of: {', '.join(allowed)}.")
    return name


def checked_dtype(dtype: str) -> str | None:
    """The full name of a number type in any usual spelling, or None for "auto"."""
    return DTYPE_SPELLINGS[_one_of("dtype", dtype, DTYPE_SPELLINGS)]


def checked_quantization(quantization: str | None) -> str | None:
    if quantization is None:
        return None
    name = quantization.lower().removesuffix("_per_tensor")  # as in the lines that we print
    return _one_of("quantization", name, QUANTIZATIONS)


def check_range(option: str, value: float | None, most: float) -> None:
    if value is not None and not 0 < value <= most:
        raise InputError(f"--{option} must be above 0 and at most {most:,}, not {value}.")


def options_from_user(
    *,
    max_model_len: int | None = None,
    dtype: str = "auto",
    quantization: str | None = None,
    kv_cache_dtype: str = "auto",
    gpu_memory_utilization: float | None = None,
    expert_parallel: bool = False,
) -> EngineOptions:
    """Check the engine options that our commands share, whether or not a plan will be made."""
    check_range("max-model-len", max_model_len, MOST_CONTEXT_TOKENS)
    check_range("gpu-memory-utilization", gpu_memory_utilization, 1)
    cache_dtype = _one_of("kv-cache-dtype", kv_cache_dtype, CACHE_DTYPES)
    return EngineOptions(
        max_model_len=max_model_len,
        dtype=checked_dtype(dtype),
        quantization=checked_quantization(quantization),
        kv_cache_dtype=None if cache_dtype == "auto" else cache_dtype,
        gpu_memory_utilization=gpu_memory_utilization,
        enable_expert_parallel=expert_parallel or None,
    )
