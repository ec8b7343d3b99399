"""Reading the flags that a user or a site file adds to `vllm serve`."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardlab import InputError
from shardlab.vllm.commands import grouped
from shardlab.vllm.engine_options import (
    CACHE_DTYPES,
    LONGEST_THAT_FITS,
    MOST_CONTEXT_TOKENS,
    QUANTIZATIONS,
    EngineOptions,
    check_range,
    checked_dtype,
)

SECRET_FLAGS = ("api-key", "hf-token")
ADDRESS_FLAGS = ("host", "port", "uds")
JOB_FLAGS = ("site", "account", "partition", "qos", "reservation", "time", "gpu", "nodes")  # ours
NOT_A_VLLM_FLAG = "It is not one of vLLM's flags, so give it before the two dashes."
LAYOUT_FLAGS = (
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "data-parallel-size",
    "nnodes",
    "node-rank",
    "master-addr",
    "headless",
    "distributed-executor-backend",
)
# These change how much memory the engine needs, and the planner does not count them.
_UNCOUNTED = (
    "config",
    "cpu-offload-gb",
    "decode-context-parallel-size",
    "enable-eplb",
    "enable-lora",
    "hf-overrides",
    "kv-cache-dtype",
    "limit-mm-per-prompt",
    "mamba-ssm-cache-dtype",
    "num-gpu-blocks-override",
    "quantization",
    "speculative-config",
)
_SHORT_FLAGS = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "n": "nnodes",
    "r": "node-rank",
    "q": "quantization",
    "ep": "enable-expert-parallel",
    "dcp": "decode-context-parallel-size",
    "sc": "speculative-config",
}
_SHORTEST_ABBREVIATION = 8  # vLLM accepts the start of a long flag; most shorter ones are ambiguous
_STARTS_OF_SECRETS = ("api-k", "hf-t")  # these are not ambiguous
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}


def flag_among(word: str, names: Collection[str]) -> str | None:
    """Which of `names` vLLM would take `word` for. It reads _ as -, and accepts abbreviations."""
    flag = re.match(r"--?([\w-]+)", word)
    if not flag:
        return None
    typed = flag[1].replace("_", "-")
    typed = _SHORT_FLAGS.get(typed, typed)
    if typed in names:
        return typed
    completions = [name for name in names if name.startswith(typed)]
    is_long_enough = len(typed) >= _SHORTEST_ABBREVIATION or typed.startswith(_STARTS_OF_SECRETS)
    if len(completions) == 1 and is_long_enough:
        return completions[0]
    return None


def refuse(flags: Sequence[str], names: Collection[str], reason: str) -> None:
    """Raise if one of the flags `names` is there. Its value may be a secret, and is not shown."""
    for word in flags:
        if word.startswith("-") and flag_among(word, names):
            raise InputError(f"Leave out {re.split(r'[= ]', word)[0]}. {reason}")


def _count(text: str) -> int:
    """A positive whole number as vLLM reads it: 8k is 8,000 and 8K is 8,192."""
    number = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kmgKMG]?)", text)
    count = int(float(number[1]) * _MULTIPLES[number[2]]) if number else 0
    if count < 1:
        raise ValueError(text)
    return count


def _context(text: str) -> int:
    if text.lower() in ("auto", "-1"):
        return LONGEST_THAT_FITS
    tokens = _count(text)
    check_range("max-model-len", tokens, MOST_CONTEXT_TOKENS)
    return tokens


def _share(text: str) -> float:
    share = float(text)
    check_range("gpu-memory-utilization", share, 1)
    return share


def _quantization(text: str) -> str | None:
    name = text.lower().removesuffix("_per_tensor")
    return name if name in QUANTIZATIONS else None


def _cache_dtype(text: str) -> str | None:
    name = text.lower()
    return name if name in CACHE_DTYPES else None


def _dtype(text: str) -> str:
    return checked_dtype(text) or "auto"


# How to read the value of each flag that the planner counts. A reader returns None for a value
# that may mean something to vLLM but means nothing to the planner.
_READERS: dict[str, Callable[[str], object]] = {
    "dtype": _dtype,
    "gpu-memory-utilization": _share,
    "kv-cache-dtype": _cache_dtype,
    "kv-cache-memory-bytes": _count,
    "max-model-len": _context,
    "max-num-batched-tokens": _count,
    "max-num-seqs": _count,
    "quantization": _quantization,
}
_SWITCHES = (
    "enforce-eager",
    "no-enforce-eager",
    "enable-expert-parallel",
    "no-enable-expert-parallel",
    "language-model-only",
    "no-language-model-only",
)
# The first release with each parser under today's name. The others have been there from 0.12 on.
_FIRST_RELEASE_OF_PARSER = {"deepseek_r1": (0, 9), "qwen3": (0, 9), "nemotron_v3": (0, 18)}


def _value(name: str, texts: Sequence[str]) -> object:
    if len(texts) != 1:
        raise InputError(f"vLLM's --{name} takes one value, and has {len(texts)}. Give it one.")
    try:
        return _READERS[name](texts[0])
    except ValueError as error:
        raise InputError(f"vLLM's --{name} must be a number above 0, not {texts[0]!r}.") from error


def _with_one(options: EngineOptions, group: list[str]) -> EngineOptions:
    """`options`, changed by one flag and its values."""
    flag, *texts = group
    switch = flag_among(flag, _SWITCHES)
    if switch:
        field = switch.removeprefix("no-").replace("-", "_")
        switched: dict[str, Any] = {field: not switch.startswith("no-")}
        return replace(options, **switched)

    name = flag_among(flag, _READERS)
    if name:
        if " " in flag.partition("=")[0]:
            raise InputError(f"{flag!r} is one word. Give the flag and its value as two words.")
        if "=" in flag:
            texts.insert(0, flag.partition("=")[2])
        value = _value(name, texts)
        change: dict[str, Any] = {name.replace("-", "_"): None if value == "auto" else value}
        options = replace(options, **change)
        if value is not None:
            return options

    options = replace(options, other_flags=(*options.other_flags, *group))
    uncounted = flag_among(flag, _UNCOUNTED)
    if uncounted:
        options = replace(options, uncounted=(*options.uncounted, uncounted))
    return options


def with_flags(options: EngineOptions, flags: Sequence[str]) -> EngineOptions:
    """`options`, changed as `vllm serve` would change them for these further flags."""
    for group in grouped(flags):
        options = _with_one(options, group)
    return options


def has_flag(options: EngineOptions, name: str) -> bool:
    """Whether the user or the site has given this flag, which the planner does not count."""
    return any(word.startswith("-") and flag_among(word, [name]) for word in options.other_flags)


def asks_for_pooling(options: EngineOptions) -> bool:
    """Whether the flags start the model for embeddings or scores, in place of text."""
    flags = " ".join(options.other_flags)
    return bool(re.search(r"--(runner[ =]pooling|(convert|task)[ =](embed|classify|score))", flags))


def first_release_of_parser(parser: str) -> tuple[int, int]:
    return _FIRST_RELEASE_OF_PARSER.get(parser, (0, 12))


def with_reasoning_parser(
    options: EngineOptions, parser: str | None, version: tuple[int, ...]
) -> EngineOptions:
    """`options` with the parser, unless they name their own or the release lacks it."""
    if parser is None or has_flag(options, "reasoning-parser"):
        return options
    if version < first_release_of_parser(parser):
        return options
    return replace(options, reasoning_parser=parser)


def with_keywords(options: EngineOptions, keywords: Mapping[str, Any]) -> EngineOptions:
    """`options` as the planner should see them, when `vllm.LLM` also gets these keywords."""
    flags = []
    for keyword, value in keywords.items():
        if value is True:
            flags.append(f"--{keyword}")
        elif value:
            flags.append(f"--{keyword}={value}")
    return with_flags(options, flags)
