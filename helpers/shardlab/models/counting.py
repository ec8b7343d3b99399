"""A model's shape from its config and, for a family that is not known, from its files' headers."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from shardlab import InputError, ShardlabError
from shardlab.models import attention, layers, quantization, towers, unread
from shardlab.models.config import Config, is_positive_int
from shardlab.models.families import UNKNOWN
from shardlab.models.headers import Headers, contents
from shardlab.models.kv_caches import Compressed, KeysAndValues, Latent
from shardlab.models.shape import Layer, Shape
from shardlab.models.uncounted import CacheNotCounted, refusal
from shardlab.plumbing.units import DTYPE_BYTES

_GENERATES_TEXT = re.compile("CausalLM|LMHead|ConditionalGeneration")
_RECURRENT_TENSOR = re.compile("mamba|ssm_|linear_attn")
_FIRST_VLLM_WITH_SHARED_INDEX = (0, 21)


def _text_config(whole: Config) -> Config:
    """The language model's config. That is `whole` itself, unless the model also reads images."""
    text = whole.table("text_config")
    if not text:
        return whole
    if whole.model_type == "kimi_k25":  # some checkpoints name DeepSeek here, whose layers it has
        text = {**text, "model_type": "kimi_k2"}
    if whole.model_type == "minimax_m3_vl":  # the makers' config names no type here
        text = {**text, "model_type": "minimax_m3"}
    return Config(whole.name, text, nested=True)


def _generates_text(whole: Config) -> bool:
    architectures = whole.items("architectures")
    is_named_so = not architectures or _GENERATES_TEXT.search(str(architectures))
    return bool(is_named_so) and not whole.get("is_encoder_decoder")


def _dtype(whole: Config, config: Config) -> str:
    for part in (whole, config):
        dtype = str(part.get("dtype") or part.get("torch_dtype"))
        if dtype in DTYPE_BYTES:
            return dtype
    return "bfloat16"


def _sizes(whole: Config, config: Config, stack: list[Layer]) -> Shape:
    """The shape, as far as it is found in the same way for every family."""
    kv_heads, head_dim = attention.kv_heads_and_head_dim(config)
    return Shape(
        name=whole.name,
        layers=len(stack),
        hidden_size=config.number("hidden_size"),
        heads=config.number("num_attention_heads"),
        kv_heads=kv_heads,
        head_dim=head_dim,
        vocab_size=config.number("vocab_size"),
        max_context=config.number("seq_length", 0) or config.number("max_position_embeddings"),
        dtype=_dtype(whole, config),
        tied=False,
        family=config.model_type,
        quantization={},
        stack=tuple(stack),
        other_parameters=0,
        assumptions=(),
    )


def _rotary_numbers(config: Config, shape: Shape) -> int:
    """vLLM keeps a row of sines and cosines for every position that the model allows."""
    if not config.family.rotary:
        return 0
    rope = {**config.table("rope_scaling"), **config.table("rope_parameters")}
    share = rope.get("partial_rotary_factor") or config.get("partial_rotary_factor")
    if not isinstance(share, float) or not 0 < share < 1:
        share = 1
    widths = set()
    for cache in shape.caches:
        if isinstance(cache, Compressed):  # two tables, in float32
            widths.add(4 * cache.rotary_dim)
        elif isinstance(cache, Latent):
            widths.add(cache.rotary_dim)
        elif isinstance(cache, KeysAndValues):
            widths.add(config.number("rotary_dim", int(cache.head_dim * share)))
    return shape.max_context * sum(widths)


def _first_vllm(whole: Config, config: Config, shape: Shape) -> tuple[int, int]:
    releases = [config.family.first_vllm, towers.first_vllm(whole)]
    for cache in shape.caches:
        if isinstance(cache, Latent) and cache.sparse and not cache.index_dim:
            releases.append(_FIRST_VLLM_WITH_SHARED_INDEX)
    return max(releases)


def _is_tied(whole: Config, config: Config) -> bool:
    of_whole = whole.get("tie_word_embeddings")
    return bool(config.get("tie_word_embeddings") if of_whole is None else of_whole)


def _of_known_family(whole: Config, config: Config) -> Shape:
    shape = _sizes(whole, config, layers.counted(config))
    routed = [tensor for tensor in shape.distinct_tensors if tensor.expert == "routed"]
    shape = replace(
        shape,
        tied=_is_tied(whole, config),
        other_parameters=layers.parameters_outside(config, shape.layers),
        experts=routed[0].copies if routed else 0,
        rotary_numbers=_rotary_numbers(config, shape),
        first_vllm=_first_vllm(whole, config, shape),
        has_own_code=config.family.has_own_code,
    )
    left_out = unread.fields(config)
    if whole is not config and towers.is_known(whole):
        shape = replace(shape, tower=towers.tower(whole, shape.hidden_size))
        left_out += unread.fields(whole)
    assumptions = unread.assumptions(left_out)
    if not _generates_text(whole):
        assumptions.append(
            "This checkpoint does not generate text, and is planned as one that does. "
            "It has no output head and needs less cache, so it needs less memory than planned."
        )
    return replace(shape, assumptions=tuple(assumptions))


def _of_unknown_family(whole: Config, config: Config, headers: Headers) -> Shape:
    """The files give the weights, but the kind of cache must be known."""
    problem = f"{whole.name} is of type {whole.model_type!r}, which the planner cannot count"
    way_out = "Use its files' size as a first guess."
    if not _generates_text(whole):
        raise refusal(f"{problem}: it is not a decoder-only language model.", way_out)
    if not (config.get("num_hidden_layers") and config.get("num_attention_heads")):
        raise refusal(f"{problem}: its config has no usual names for its sizes.", way_out)
    kinds = layers.kinds(config)
    stack = [Layer((), layers.assumed_cache(config, kind)) for kind in kinds]
    shape = _sizes(whole, config, stack)
    assumptions = [
        f"The planner does not know {whole.model_type!r} models. The weights are those in the "
        "files. It assumes that matrices split evenly, and that attention is as the usual fields "
        "of the config say. Any other cache needs more memory than planned."
    ]

    signs = unread.signs_of_another_cache(unread.fields(config))
    signs += [name for name in headers if _RECURRENT_TENSOR.search(name)][:1]
    if shape.is_latent:
        signs = [name for name in signs if not name.endswith("head_dim")]
    elif config.get("v_head_dim") == shape.head_dim:
        signs.remove("v_head_dim")
    if "recurrent" in kinds:
        signs = [name for name in signs if not re.search("mamba|ssm|state|linear|conv", name)]
        assumptions.append(
            "Its recurrent layers keep no KV cache. Their fixed state for each request is not "
            "counted, so fewer requests fit than planned, and vLLM may ask for a lower "
            "--max-num-seqs."
        )
    if signs:
        raise layers.cannot_count_cache(config, f"see its {unread.listed(signs)}")
    return replace(
        shape,
        assumptions=tuple(assumptions),
        experts=config.number("n_routed_experts", 0),
        has_own_code=bool(whole.get("auto_map")),
    )


def _with_stored(shape: Shape, config: Config, headers: Headers, known: bool) -> Shape:
    """The shape with what the files hold. `known` means that the config gives the whole count."""
    found = contents(headers, shape, _active_experts(config, shape))
    if not all(found.layers):
        raise InputError(
            f"The files of {shape.name} do not hold the {shape.layers} layers that its config "
            "names, in a form that the planner knows. Check the download."
        )
    stack = []
    for layer, stored in zip(shape.stack, found.layers, strict=True):
        stack.append(layer._replace(tensors=layer.tensors or stored, stored=stored))
    shape = replace(shape, stack=tuple(stack))
    if known:
        return shape
    # With one table, the files hold no separate output head.
    return replace(shape, tied=found.tables < 2, other_parameters=found.other_parameters)


def _active_experts(config: Config, shape: Shape) -> int:
    return min(shape.experts, config.number("num_experts_per_tok", shape.experts))


def _counted(
    whole: Config,
    config: Config,
    read_headers: Callable[[], Headers],
    read_modelopt_file: Callable[[], Mapping[str, Any]],
) -> Shape:
    name = whole.name
    of_whole = whole.get("quantization_config")
    of_text = config.get("quantization_config")
    quantized = quantization.normalized(name, of_whole or of_text or read_modelopt_file())
    if quantized and config.option("expert_dtype"):
        quantized = {**quantized, "expert_dtype": config.get("expert_dtype")}
    known = config.family is not UNKNOWN and (config is whole or towers.is_known(whole))
    headers = read_headers() if quantized or not known else {}

    if config.family is UNKNOWN:
        shape = _of_unknown_family(whole, config, headers)
    else:
        shape = _of_known_family(whole, config)
    assumptions = list(shape.assumptions)
    shape = replace(shape, quantization=quantized)
    if headers:
        shape = _with_stored(shape, config, headers, known)
    elif known:
        assumptions += quantization.assumptions(quantized)
    else:
        raise refusal(
            f"{name} is of type {whole.model_type!r}, which the planner cannot count from a "
            "config alone.",
            "Give its Hub id, or a folder that has its safetensors files.",
        )
    if config is not whole and not known:
        assumptions.append(
            "The vision tower's weights are counted, but not the working memory for images, "
            "so the model needs more memory than planned."
        )
    return replace(shape, assumptions=tuple(assumptions))


def _stored_bytes(read_headers: Callable[[], Headers]) -> int | None:
    try:
        headers = read_headers()
    except ShardlabError:
        return None
    return sum(stored.size_bytes for stored in headers.values()) or None


def from_config(
    name: str,
    values: Mapping[str, Any],
    read_headers: Callable[[], Headers] = dict,
    read_modelopt_file: Callable[[], Mapping[str, Any]] = dict,
) -> Shape:
    """The shape, counted from the config where that is exact.

    `read_headers` is called only for a quantized checkpoint, or an unknown family or cache.
    """
    whole = Config(name, values)
    config = _text_config(whole)
    read_once = functools.cache(read_headers)
    try:
        return _counted(whole, config, read_once, read_modelopt_file)
    except CacheNotCounted as error:
        error.weight_bytes = _stored_bytes(read_once)
        heads = config.get("num_attention_heads")
        error.heads = heads if is_positive_int(heads) else None
        raise
