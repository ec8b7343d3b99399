"""A checkpoint's description of its quantization, in the form of a quantization_config."""

from collections.abc import Mapping
from typing import Any

from shardlab import InputError
from shardlab.models.config import is_positive_int

MODELOPT_FILE = "hf_quant_config.json"
_NO_GROUPS = -1  # the group_size of a checkpoint that has one scale for a whole row
_FP8_CACHE = {"dynamic": False, "num_bits": 8, "type": "float"}


def _has_valid_sizes(quantization: Mapping[str, Any]) -> bool:
    block = quantization.get("weight_block_size") or []
    if not isinstance(block, list):
        return False
    sizes = list(block)
    bits = quantization.get("bits")
    if bits:
        sizes.append(bits)
    group = quantization.get("group_size")
    if group and group != _NO_GROUPS:
        sizes.append(group)
    return all(is_positive_int(size) for size in sizes)


def _of_modelopt(settings: Mapping[str, Any]) -> dict[str, Any]:
    """ModelOpt has two sets of names: those of its own file, and those in a config.json."""
    has_fp8_cache = "FP8" in (settings.get("kv_cache_quant_algo"), settings.get("kv_cache_scheme"))
    return {
        **settings,
        "quant_method": "modelopt",
        "quant_algo": str(settings.get("quant_algo")).upper(),
        "ignore": settings.get("ignore", settings.get("exclude_modules")),
        "kv_cache_scheme": _FP8_CACHE if has_fp8_cache else settings.get("kv_cache_scheme"),
    }


def normalized(name: str, quantization: object) -> dict[str, Any]:
    """`quantization` is a quantization_config, or the content of MODELOPT_FILE."""
    if not quantization:
        return {}
    if isinstance(quantization, dict):
        settings = quantization.get("quantization", quantization)
        if isinstance(settings, dict) and _has_valid_sizes(settings):
            return _of_modelopt(settings) if "quant_algo" in settings else settings
    raise InputError(f"The quantization_config of {name} is malformed. Download the config again.")


def packed_bits(quantization: Mapping[str, Any]) -> int:
    """The bits of a weight that is packed into a larger integer. Most formats have only 4."""
    bits = quantization.get("bits")
    groups = quantization.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        if isinstance(group, dict) and isinstance(group.get("weights"), dict):
            bits = group["weights"].get("num_bits")
    return int(bits) if bits and is_positive_int(bits) else 4


def assumptions(quantization: Mapping[str, Any]) -> list[str]:
    """What the planner must assume, if it has only the config."""
    if quantization.get("quant_method") != "modelopt":
        return []
    if quantization["ignore"] or quantization.get("quantized_layers"):
        return []
    return [
        "The checkpoint does not say which modules ModelOpt left in 16 bits, so every matrix in "
        "the layers is counted as quantized. The real weights may be larger."
    ]
