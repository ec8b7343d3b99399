"""Which of vLLM's parsers reads a model's tool calls."""

import re
from dataclasses import replace

from shardlab import InputError
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.user_flags import flag_among, has_flag

_ON = "enable-auto-tool-choice"
_OFF = f"no-{_ON}"

# Patterns for a config's model_type and the model's name, and the parser. The first match counts.
# The name matters where one family's models were trained to write their calls in different ways.
_PARSERS = (
    (r".*", r"R1-Distill|R1-0528-Qwen", None),
    (r".*", r"Hermes", "hermes"),
    (r"qwen3(_moe|_next)?", r"Coder", "qwen3_coder"),
    (r"qwen3_5.*", r"", "qwen3_coder"),
    (r"qwen2|qwen3(_moe|_next|_vl|_vl_moe)?|smollm3", r"", "hermes"),
    (r"gpt_oss", r"", "openai"),
    (r"llama", r"Llama-?3\.[123](?!.*Nemotron)", "llama3_json"),
    (r"llama4(_text)?", r"", "llama4_pythonic"),
    (r"mistral[34]?|ministral3?|mixtral", r"", "mistral"),
    (r"gemma4(_text)?", r"", "gemma4"),
    (r"glm4_moe", r"GLM-4\.7", "glm47"),
    (r"glm4v?_moe", r"", "glm45"),
    (r"glm4_moe_lite|glm_moe_dsa", r"", "glm47"),
    (r"kimi_k25?", r"", "kimi_k2"),
    (r"deepseek_v3", r"Kimi", "kimi_k2"),
    (r"deepseek_v3", r"V3\.1", "deepseek_v31"),
    (r"deepseek_v3", r"", "deepseek_v3"),
    (r"deepseek_v32", r"V3\.2-Exp", "deepseek_v31"),
    (r"deepseek_v32", r"", "deepseek_v32"),
    (r"deepseek_v4", r"", "deepseek_v4"),
    (r"deepseek_v41", r"", "deepseek_v41"),
    (r"minimax_m2", r"", "minimax_m2"),
    (r"minimax_m3.*", r"", "minimax_m3"),
    (r"nemotron_h", r"Nemotron-3", "qwen3_coder"),
    (r"granitemoehybrid", r"", "granite4"),
    (r"granite(moe)?", r"granite-4", "granite4"),
    (r"granite(moe)?", r"", "granite"),
    (r"phi3", r"Phi-4-mini", "phi4_mini_json"),
    (r"apertus", r"", "apertus"),
    (r"olmo3", r"", "olmo3"),
    (r"seed_oss", r"", "seed_oss"),
)


def lacks_tool_parser(options: EngineOptions) -> bool:
    """Whether vLLM would stop because automatic tool choice is on, and no parser is named."""
    switches = [flag_among(word, (_ON, _OFF)) for word in options.other_flags]
    given = [switch for switch in switches if switch]
    may_name_one = has_flag(options, "tool-call-parser") or has_flag(options, "config")
    return given[-1:] == [_ON] and not may_name_one


def _parser(model_type: str, name: str) -> str | None:
    for types, names, parser in _PARSERS:
        if re.fullmatch(types, model_type) and re.search(names, name, re.IGNORECASE):
            return parser
    return None


def with_tool_parser(options: EngineOptions, model_type: str, name: str) -> EngineOptions:
    """`options` with the family's parser. `model_type` is empty if the config cannot be read."""
    parser = _parser(model_type, name)
    if parser is None:
        cause = "we know none for it" if model_type else "its config cannot be read here"
        raise InputError(
            f"--{_ON} needs a parser for the tool calls of {name}, and {cause}. Find its name in "
            "the model card, and add it to vLLM's flags: --tool-call-parser NAME"
        )
    return replace(options, other_flags=(*options.other_flags, "--tool-call-parser", parser))
