"""Which kind of attention and of feed-forward network each layer of a model has."""

from typing import Literal, TypeAlias

from shardlab import InputError
from shardlab.models import attention, mlp
from shardlab.models.config import Config
from shardlab.models.kv_caches import Cache, KeysAndValues, Latent
from shardlab.models.shape import Layer, Tensor
from shardlab.models.uncounted import CacheNotCounted, refusal

MOST_LAYERS = 1000

Kind: TypeAlias = Literal["full", "sliding", "recurrent", "dense", "experts"]
# The values of a config's layer_types and layers_block_type, and the letters of its pattern.
_KINDS: dict[str, Kind] = {
    "full_attention": "full",
    "attention": "full",
    "deepseek_sparse_attention": "full",
    "indexed_attention": "full",
    "*": "full",
    "sliding_attention": "sliding",
    "chunked_attention": "sliding",
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "conv": "recurrent",
    "M": "recurrent",
    "mlp": "dense",
    "-": "dense",
    "moe": "experts",
    "E": "experts",
}
_FIELD_THAT_A_TYPE_NEEDS = {
    "deepseek_sparse_attention": "index_topk",
    "indexed_attention": "index_topk",
    "chunked_attention": "layers_with_window",
}


def cannot_count_cache(config: Config, evidence: str) -> CacheNotCounted:
    return refusal(
        f"{config.name} is of type {config.model_type!r}, which the planner cannot count: "
        f"not all its layers use an ordinary KV cache ({evidence}).",
        "Start it once and read vLLM's log.",
    )


def _listed_types(config: Config) -> list[str]:
    listed = config.items("layer_types")
    if config.family.one_part_per_layer:
        pattern = str(config.get("hybrid_override_pattern") or "")
        listed = config.items("layers_block_type") or listed or list(pattern)
        if not listed:
            raise config.wrong("hybrid_override_pattern", "a letter for each layer")
    return [str(name) for name in listed]


def _listed_kind(config: Config, name: str) -> Kind:
    kind = _KINDS.get(name)
    needed_field = _FIELD_THAT_A_TYPE_NEEDS.get(name)
    is_mlp_alone = kind in ("dense", "experts") and not config.family.one_part_per_layer
    if kind is None or is_mlp_alone or (needed_field and not config.has(needed_field)):
        raise cannot_count_cache(config, f"a layer is of type {name[:50]!r}")
    return kind


def _unlisted_kind(config: Config, index: int) -> Kind:
    """In a pattern of layers, the last of each period has full attention."""
    interval = config.optional_number("full_attention_interval")
    if interval:
        return "recurrent" if (index + 1) % interval else "full"
    with_window = config.optional_items("layers_with_window")
    if index < len(with_window):
        return "sliding" if with_window[index] else "full"
    if config.has("use_sliding_window") and not config.get("use_sliding_window"):
        return "full"
    if index < config.optional_number("max_window_layers"):
        return "full"
    period = config.number("sliding_window_pattern", 0)
    return "sliding" if period == 0 or (index + 1) % period else "full"


def kinds(config: Config) -> list[Kind]:
    listed = _listed_types(config)
    count = config.number("num_hidden_layers", len(listed) or None)
    if count > MOST_LAYERS:
        raise InputError(
            f"The config of {config.name} has {count} layers, "
            f"and the planner stops at {MOST_LAYERS}. Check it."
        )
    found = [_listed_kind(config, name) for name in listed[:count]]
    found += [_unlisted_kind(config, index) for index in range(len(found), count)]
    if not {"full", "sliding"} & set(found):
        raise cannot_count_cache(config, "no layer has attention")
    return found


def _window(config: Config, kind: Kind) -> int | None:
    window = config.number("sliding_window", 0)
    return window if window and kind == "sliding" else None


def _of_layer(config: Config, index: int, kind: Kind) -> Config:
    """Gemma 4's full layers have other heads. Its configs say so in one of two ways."""
    if config.option("per_layer_config"):
        for number, changes in config.table("per_layer_config").items():
            if not isinstance(changes, dict) or changes.keys() - {
                "head_dim",
                "num_key_value_heads",
            }:
                raise cannot_count_cache(config, "see its per_layer_config")
            if number.isdecimal() and int(number) == index:
                return config.with_values(changes)
        return config
    if kind != "full" or not config.option("global_head_dim"):
        return config
    changes = {"head_dim": config.number("global_head_dim")}
    kv_heads = config.number("num_global_key_value_heads", 0)
    if kv_heads and config.get("attention_k_eq_v"):
        changes["num_key_value_heads"] = kv_heads
    return config.with_values(changes)


def _has_experts(config: Config, index: int) -> bool:
    if config.family.experts is None or config.option("enable_moe_block") is False:
        return False
    if config.family.experts == "beside the MLP":
        return config.number("n_routed_experts", 0) > 0
    if isinstance(config.option("moe_layer_freq"), list):
        return any(config.items("moe_layer_freq")[index : index + 1])
    listed = config.optional_items("mlp_layer_types")
    if index < len(listed):
        return bool(listed[index] == "sparse")
    if config.optional_items("moe_layers"):
        return index in config.items("moe_layers")
    return (
        index >= config.optional_number("first_k_dense_replace")
        and index % config.optional_number("moe_layer_freq", 1) == 0
        and (index + 1) % config.optional_number("decoder_sparse_step", 1) == 0
        and index not in config.optional_items("mlp_only_layers")
    )


def _compression_ratio(config: Config, index: int) -> int:
    ratios = config.items("compress_ratios")
    if index >= len(ratios) or ratios[index] not in attention.COMPRESSION_RATIOS:
        raise cannot_count_cache(config, "see its 'compress_ratios'")
    return int(ratios[index])


def _attention_part(config: Config, index: int, kind: Kind, has_own_cache: bool) -> Layer:
    if kind in ("dense", "experts"):
        return Layer((), cache=None)
    if kind == "recurrent":
        if config.family.recurrent is None:
            raise cannot_count_cache(config, "some layers are recurrent")
        return attention.recurrent(config)
    if config.option("kv_lora_rank"):
        return attention.latent(config, index)
    if config.family.compressed_attention:
        return attention.compressed(config, _compression_ratio(config, index))
    of_layer = _of_layer(config, index, kind)
    layer = attention.ordinary(of_layer, _window(config, kind), has_own_cache)
    if config.option("sparse_attention_config"):
        return attention.with_block_index(config, index, layer)
    return layer


def _mlp_part(config: Config, index: int, kind: Kind, has_own_cache: bool) -> list[Tensor]:
    if config.family.one_part_per_layer:
        if kind == "experts":
            return mlp.experts(config)
        return mlp.dense(config) if kind == "dense" else []
    is_wide = config.option("use_double_wide_mlp") and not has_own_cache
    tensors = []
    if _has_experts(config, index):
        tensors += mlp.experts(config)
    if not tensors or config.family.experts == "beside the MLP":
        tensors += mlp.dense(config, widening=2 if is_wide else 1)
    return tensors


def _other_tensors(config: Config) -> list[Tensor]:
    hidden = config.number("hidden_size")
    tensors = [Tensor("norms", config.family.norms * hidden)]
    streams = config.optional_number("hc_mult")
    if streams:  # DeepSeek-V4 mixes several residuals before each of a layer's two parts
        mixes = (2 + streams) * streams
        numbers = 2 * (mixes * (streams * hidden + 1) + 3)
        tensors.append(Tensor("hyper_connections", numbers, stored_bits=32))
    own_input = config.optional_number("hidden_size_per_layer_input")
    if own_input:  # the small Gemma 4 models give each layer an embedding of its own
        tensors.append(Tensor("per_layer_input_gate", own_input, hidden, "copied"))
        tensors.append(Tensor("per_layer_projection", hidden, own_input, "copied"))
        tensors.append(Tensor("post_per_layer_input_norm", hidden))
    return tensors


def counted(config: Config) -> list[Layer]:
    """The layers of a known family. Those for predicting further tokens are not among them."""
    all_kinds = kinds(config)
    caching = len(all_kinds) - config.optional_number("num_kv_shared_layers")
    if caching < 1:
        raise config.wrong("num_kv_shared_layers", "fewer than all its layers")
    layers = []
    for index, kind in enumerate(all_kinds):
        layer = _attention_part(config, index, kind, index < caching)
        mlp = _mlp_part(config, index, kind, index < caching)
        layers.append(layer._replace(tensors=(*layer.tensors, *mlp, *_other_tensors(config))))
    return layers


def parameters_outside(config: Config, layers: int) -> int:
    """The final norm, and any table of embeddings for each layer with its projection."""
    hidden = config.number("hidden_size")
    own_input = config.optional_number("hidden_size_per_layer_input")
    streams = config.optional_number("hc_mult")
    if streams:
        return hidden + streams * (streams * hidden + 1) + 1
    if not own_input:
        return hidden
    inputs = config.number("vocab_size_per_layer_input") + hidden
    return hidden + inputs * layers * own_input + own_input


def assumed_cache(config: Config, kind: Kind) -> Cache | None:
    """For a layer of an unknown family."""
    if kind == "recurrent":
        return None
    if config.option("kv_lora_rank"):
        return Latent(config.number("kv_lora_rank"), config.number("qk_rope_head_dim"))
    kv_heads, head_dim = attention.kv_heads_and_head_dim(config)
    return KeysAndValues(kv_heads, head_dim, _window(config, kind))
