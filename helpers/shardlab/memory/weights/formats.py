"""The formats of quantized weights, and which modules of a checkpoint have which."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardlab import InputError
from shardlab.models.shape import Shape

HEAD = "lm_head"
_FLOAT32_BYTES = 4
_SCALE_BITS = 16  # a group's scale, in most formats
# What the makers put before "layers.N" in a module's name.
_PREFIXES = ("model", "model.language_model", "language_model.model", "language_model", "backbone")


@dataclass(frozen=True)
class Format:
    """A way to store quantized weights."""

    name: str
    bits: float  # for each weight, with its share of any scale that a group has in common
    bytes_per_row: int = 0  # a scale for each output
    kept: frozenset[str] = frozenset()  # the modules that stay unquantized
    # A mixed checkpoint names the modules of each format. No names stand for all other modules.
    parts: tuple[tuple[frozenset[str], "Format"], ...] = ()

    def of_module(self, name: str) -> "Format | None":
        """`name` is HEAD, or starts with "layers.N". None means that it is not quantized."""
        if _is_among(self.kept, name):
            return None
        for modules, part in self.parts:
            if _is_among(modules, name):
                return part
        if name == HEAD:
            return None
        if not self.parts:
            return self
        return next((part for modules, part in self.parts if not modules), None)


AT_LOAD = {
    # Double quantization: an 8-bit scale for 64 weights, and a 32-bit scale for 256 such scales.
    "nf4": Format("nf4", 4 + 8 / 64 + 32 / (64 * 256)),
    "int8": Format("int8", 8, bytes_per_row=_FLOAT32_BYTES),
    "fp8": Format("fp8", 8),
}
READY_MADE = ("awq", "gptq")
NOT_MADE_WHILE_LOADING = (
    "This format is not made while loading the model. Find a checkpoint in this format on the "
    "Hub, and plan that."
)

_MXFP4 = Format("mxfp4", 4 + 8 / 32)  # an 8-bit scale for 32 weights
_NVFP4 = Format("nvfp4", 4 + 8 / 16)  # an 8-bit scale for 16 weights
_OF_MODELOPT = {
    "FP8": Format("fp8", 8),
    "FP8_PB_WO": Format("fp8", 8),
    "FP8_PER_CHANNEL_PER_TOKEN": Format("fp8", 8, bytes_per_row=_FLOAT32_BYTES),
    "MXFP8": Format("mxfp8", 8 + 8 / 32),
    "NVFP4": _NVFP4,
    "W4A16_NVFP4": _NVFP4,
}


@functools.cache
def _pattern(modules: frozenset[str]) -> re.Pattern[str] | None:
    """For the entries of `modules` that are patterns: those marked `re:`, and those with a `*`."""
    patterns = []
    for name in modules:
        if name.startswith("re:"):
            patterns.append(name.removeprefix("re:"))
        elif "*" in name:
            patterns.append("(?:.*[.])?" + re.escape(name).replace(r"\*", ".*"))
    return re.compile("|".join(f"(?:{text})" for text in patterns)) if patterns else None


@functools.cache
def _without_prefixes(modules: frozenset[str]) -> frozenset[str]:
    prefix = re.compile(rf"^({'|'.join(_PREFIXES)})\.(?=layers\b|{HEAD})")
    return frozenset(prefix.sub("", name) for name in modules)


def _is_among(modules: frozenset[str], name: str) -> bool:
    """Whether `modules` has the name, neighbouring parts of it, or a pattern for it."""
    if not modules:
        return False
    modules = _without_prefixes(modules)
    parts = name.split(".")
    for start, stop in itertools.combinations(range(len(parts) + 1), 2):
        if ".".join(parts[start:stop]) in modules:
            return True
    pattern = _pattern(modules)
    spellings = (name, *(f"{prefix}.{name}" for prefix in _PREFIXES))
    return pattern is not None and any(pattern.match(spelling) for spelling in spellings)


def _module_names(names: Any) -> frozenset[str]:
    modules = frozenset(names)
    _pattern(modules)  # a broken pattern raises here, where the config gets the blame
    return modules


def _kept_modules(config: Mapping[str, Any]) -> frozenset[str]:
    for key in ("modules_to_not_convert", "ignore", "ignored_layers"):
        if config.get(key):
            return _module_names(config[key])
    return frozenset()


def _mixed(parts: list[tuple[frozenset[str], Format]], kept: frozenset[str]) -> Format:
    formats = sorted({part for _, part in parts}, key=lambda part: (part.bits, part.name))
    name = " and ".join(dict.fromkeys(part.name for part in formats))
    return Format(name, formats[0].bits, kept=kept, parts=tuple(parts))


def as_if_quantized(shape: Shape, method: str) -> Shape:
    """The usual 4-bit checkpoint of an unquantized model."""
    config = {"quant_method": method, "bits": 4, "group_size": 128, "imagined": True}
    return replace(shape, quantization=config)


def _awq_or_gptq(config: Mapping[str, Any], kept: frozenset[str]) -> Format:
    bits = config["bits"]
    group = config["group_size"]
    if group > 0:  # each group has a scale, and a zero point as wide as a weight
        bits += (_SCALE_BITS + bits) / group
    return Format(config["quant_method"], bits, kept=kept)


def _of_config_group(weights: Mapping[str, Any]) -> Format:
    bits = weights["num_bits"]
    group = weights.get("group_size") or 0
    name = f"fp{bits}" if weights.get("type") == "float" else f"int{bits}"
    if weights.get("strategy") == "block":
        return Format(name, bits)
    if group <= 0:
        return Format(name, bits, bytes_per_row=_FLOAT32_BYTES)
    scale_bits = 8 if name.startswith("fp") else _SCALE_BITS
    return Format(name, bits + scale_bits / group)


def _compressed_tensors(config: Mapping[str, Any], kept: frozenset[str]) -> Format:
    parts = []
    for group in config["config_groups"].values():
        targets = group.get("targets") or ["Linear"]
        modules = frozenset() if "Linear" in targets else _module_names(targets)
        parts.append((modules, _of_config_group(group["weights"])))
    return _mixed(parts, kept)


def _modelopt(config: Mapping[str, Any], kept: frozenset[str]) -> Format | None:
    """None for an algorithm that we do not know."""
    if config["quant_algo"] != "MIXED_PRECISION":
        found = _OF_MODELOPT.get(config["quant_algo"])
        return replace(found, kept=kept) if found else None
    modules = defaultdict(list)
    for name, settings in config["quantized_layers"].items():
        modules[settings["quant_algo"].upper()].append(name)
    if not modules.keys() <= _OF_MODELOPT.keys():
        return None
    return _mixed([(frozenset(names), _OF_MODELOPT[algo]) for algo, names in modules.items()], kept)


def _from_files(shape: Shape, method: object) -> Format:
    """The format of an unknown method: the stored bits of the last layer, over its weights."""
    if not shape.stack[0].stored:
        raise InputError(
            f"The planner cannot count the {method!r} quantization of {shape.name} "
            "from a config alone. Give its Hub id, or a folder that has its safetensors files."
        )
    layer = shape.stack[-1]
    stored_bits = sum(tensor.size * tensor.stored_bits for tensor in layer.stored)
    weights = sum(tensor.size for tensor in layer.tensors)
    return Format(str(method), stored_bits / weights)


def _of_checkpoint(shape: Shape) -> Format:
    config = shape.quantization
    method = config.get("quant_method")
    kept = _kept_modules(config)
    if method in READY_MADE:
        return _awq_or_gptq(config, kept)
    if method == "fp8" and config.get("expert_dtype") == "fp4":
        return _mixed([(frozenset({"experts"}), _MXFP4), (frozenset(), Format("fp8", 8))], kept)
    if method == "fp8":
        return Format("fp8", 8, kept=kept)
    if method == "fbgemm_fp8":
        return Format("fp8", 8, bytes_per_row=_FLOAT32_BYTES, kept=kept)
    if method == "mxfp4":
        return replace(_MXFP4, kept=kept)
    if method == "compressed-tensors":
        return _compressed_tensors(config, kept)
    if method == "modelopt":
        return _modelopt(config, kept) or _from_files(shape, config["quant_algo"])
    if method == "bitsandbytes":
        return AT_LOAD["nf4" if config.get("load_in_4bit") else "int8"]
    return _from_files(shape, method)


def format_of(shape: Shape, at_load: str | None) -> Format | None:
    """The checkpoint's format, or else the one that is asked for. None means not quantized."""
    if not shape.quantization:
        return AT_LOAD[at_load] if at_load else None
    try:
        found = _of_checkpoint(shape)
    except (LookupError, TypeError, AttributeError, re.error) as error:
        raise InputError(
            f"The quantization_config of {shape.name} is incomplete ({error}). Download it again."
        ) from error
    if at_load and at_load != found.name:
        raise InputError(
            f"{shape.name} is already quantized ({found.name}). Leave --quantization out."
        )
    return found
