"""A checkpoint's quantization, told apart as finely as vLLM's choice of kernels needs."""

import enum
from collections.abc import Mapping
from typing import Any

NO_BITSANDBYTES = (
    "This vLLM has no bitsandbytes built in. Use an AWQ checkpoint, or --engine transformers."
)


class Scheme(enum.StrEnum):
    """WxAy means weights of x bits, multiplied by activations of y bits."""

    FP8 = "FP8"
    FP8_BLOCKS = "FP8 in blocks"
    FP8_FBGEMM = "Meta's FP8 (fbgemm_fp8)"
    FP8_MODELOPT = "ModelOpt FP8"
    FP8_WEIGHTS = "FP8 W8A16"
    FP8_WEIGHTS_OF_EXPERTS = "FP8 W8A16 with experts"
    INT8 = "INT8 W8A8"
    INT_WEIGHTS = "AWQ, GPTQ, INT W4A16 and W8A16"
    INT_UNGROUPED_EXPERTS = "INT W8A16 with experts and no groups"
    INT4_FP8 = "W4A8 with FP8 activations"
    NVFP4 = "NVFP4"
    NVFP4_WEIGHTS = "NVFP4 W4A16"
    MXFP4 = "MXFP4"
    REORDERED = "groups in activation order (desc_act, actorder)"
    UNUSUAL_GPTQ = "GPTQ that is asymmetric, or has neither 4 nor 8 bits"
    BITSANDBYTES = "bitsandbytes"
    FOREIGN = "HQQ, AQLM, EETQ, Quanto and EXL"


_OF_METHOD = {
    "fbgemm_fp8": Scheme.FP8_FBGEMM,
    "awq": Scheme.INT_WEIGHTS,
    "mxfp4": Scheme.MXFP4,
    "bitsandbytes": Scheme.BITSANDBYTES,
    **dict.fromkeys(("hqq", "aqlm", "eetq", "quanto", "exl2", "exl3"), Scheme.FOREIGN),
}
_OF_MODELOPT = {
    "FP8": Scheme.FP8_MODELOPT,
    "NVFP4": Scheme.NVFP4,
    "W4A16_NVFP4": Scheme.NVFP4_WEIGHTS,
}
_AT_LOAD = {"fp8": Scheme.FP8, "nf4": Scheme.BITSANDBYTES, "int8": Scheme.BITSANDBYTES}
_NVFP4_GROUP = 16


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _of_gptq(config: Mapping[str, Any]) -> Scheme:
    if config.get("desc_act") and config["group_size"] > 0:
        return Scheme.REORDERED
    if config["bits"] not in (4, 8) or not config.get("sym", True):
        return Scheme.UNUSUAL_GPTQ
    return Scheme.INT_WEIGHTS


def _of_float_weights(
    weights: Mapping[str, Any], has_activations: bool, has_experts: bool
) -> Scheme | None:
    if weights.get("num_bits") == 4 and weights.get("group_size") == _NVFP4_GROUP:
        return Scheme.NVFP4 if has_activations else Scheme.NVFP4_WEIGHTS
    if weights.get("num_bits") != 8 or weights.get("strategy") == "group":
        return None
    if not has_activations:
        return Scheme.FP8_WEIGHTS_OF_EXPERTS if has_experts else Scheme.FP8_WEIGHTS
    return Scheme.FP8_BLOCKS if weights.get("strategy") == "block" else Scheme.FP8


def _of_group(group: Mapping[str, Any], has_experts: bool) -> Scheme | None:
    """The scheme of one of the config_groups of a compressed-tensors checkpoint."""
    weights = _table(group.get("weights"))
    activations = _table(group.get("input_activations"))
    bits = weights.get("num_bits")
    if weights.get("actorder") in ("group", "dynamic"):
        return Scheme.REORDERED
    if weights.get("type") == "float":
        return _of_float_weights(weights, bool(activations), has_experts)
    if bits in (4, 8) and not activations:
        is_ungrouped = has_experts and weights.get("strategy") == "channel"
        return Scheme.INT_UNGROUPED_EXPERTS if is_ungrouped else Scheme.INT_WEIGHTS
    if activations.get("type") == "float":
        return Scheme.INT4_FP8 if bits == 4 else None
    return Scheme.INT8 if bits == 8 else None


def schemes_of(
    config: Mapping[str, Any], at_load: str | None, has_experts: bool
) -> list[Scheme | None]:
    """The schemes of a quantization_config. None stands for one that we do not know."""
    if not config:
        return [_AT_LOAD[at_load]] if at_load else []
    method = str(config.get("quant_method"))
    if method == "compressed-tensors":
        groups = _table(config.get("config_groups")).values()
        only_group = len(groups) == 1  # of several, we cannot tell which has the experts
        return [_of_group(_table(group), has_experts and only_group) for group in groups]
    if method == "fp8" and config.get("expert_dtype") == "fp4":
        return [Scheme.FP8_BLOCKS, Scheme.MXFP4]
    if method == "fp8":
        return [Scheme.FP8_BLOCKS if config.get("weight_block_size") else Scheme.FP8]
    if method == "gptq":
        return [_of_gptq(config)]
    if method == "modelopt":
        parts = _table(config.get("quantized_layers")).values() or [config]
        algorithms = dict.fromkeys(str(_table(part).get("quant_algo")).upper() for part in parts)
        return [_OF_MODELOPT.get(algorithm) for algorithm in algorithms]
    return [_OF_METHOD.get(method)]


def asks_for_fp8_cache(config: Mapping[str, Any]) -> bool:
    """Whether vLLM keeps this checkpoint's cache in FP8, unless it is given another type."""
    cache = _table(config.get("kv_cache_scheme"))
    return cache.get("num_bits") == 8 and cache.get("type") == "float"
