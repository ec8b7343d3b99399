"""The tensors and cache of each kind of attention: ordinary, latent, compressed, recurrent."""

from shardlab import InputError
from shardlab.models.config import Config
from shardlab.models.kv_caches import Compressed, KeysAndValues, Latent, State
from shardlab.models.shape import Layer, Tensor

INDEXED_RATIO = 4
COMPRESSION_RATIOS = (0, INDEXED_RATIO, 128)  # vLLM has kernels for no others


def kv_heads_and_head_dim(config: Config) -> tuple[int, int]:
    heads = config.number("num_attention_heads")
    kv_heads = 1 if config.option("multi_query") else config.number("num_key_value_heads", heads)
    head_dim = config.number("head_dim", config.number("hidden_size") // heads)
    if heads % kv_heads != 0 or head_dim == 0:
        raise InputError(
            f"In the config of {config.name}, the head counts and hidden_size do not go together. "
            "Correct the file."
        )
    return kv_heads, head_dim


def _norms_and_biases(config: Config, queries: int, keys: int, head_dim: int) -> int:
    """`keys` is 0 for a layer that has none of its own."""
    family = config.family
    numbers = 0
    if config.get("attention_bias"):
        numbers += queries + 2 * keys
        if family.output_bias:
            numbers += config.number("hidden_size")
    qk_norm = None if config.option("use_qk_norm") is False else family.qk_norm
    if qk_norm == "all heads":
        numbers += queries + keys
    elif qk_norm == "each head":
        numbers += 2 * head_dim if keys else head_dim
    if family.sinks:
        numbers += queries // head_dim
    return numbers


def ordinary(config: Config, window: int | None, has_own_cache: bool = True) -> Layer:
    """Full or sliding attention. A layer without its own cache reads that of an earlier one."""
    name = config.family.module("attention")
    hidden = config.number("hidden_size")
    kv_heads, head_dim = kv_heads_and_head_dim(config)
    queries = config.number("num_attention_heads") * head_dim
    keys = kv_heads * head_dim
    is_gated = config.family.gated_attention and config.option("attn_output_gate")
    small = _norms_and_biases(config, queries, keys if has_own_cache else 0, head_dim)
    tensors = (
        Tensor(f"{name}.q_proj", 2 * queries if is_gated else queries, hidden, "rows"),
        Tensor(f"{name}.o_proj", hidden, queries, "columns"),
        Tensor(f"{name}.norms", small),
    )
    if not has_own_cache:
        return Layer(tensors, cache=None)

    key = Tensor(f"{name}.k_proj", keys, hidden, "rows", most_parts=kv_heads)
    value = key._replace(name=f"{name}.v_proj")
    cache = KeysAndValues(kv_heads, head_dim, window)
    if config.option("attention_k_eq_v") and window is None:  # one matrix makes both
        return Layer((*tensors, key), cache, copied_by_vllm=(value,))
    return Layer((*tensors, key, value), cache)


def with_block_index(config: Config, index: int, layer: Layer) -> Layer:
    """In MiniMax-M3, most layers add an index that picks the blocks of tokens to read."""
    sparse = config.part("sparse_attention_config")
    if not any(sparse.items("sparse_attention_freq")[index : index + 1]):
        return layer
    assert isinstance(layer.cache, KeysAndValues)
    hidden = config.number("hidden_size")
    heads = sparse.number("sparse_num_index_heads")
    width = sparse.number("sparse_index_dim")
    tensors = (
        Tensor("self_attn.index_q_proj", heads * width, hidden, "rows", most_parts=heads),
        Tensor("self_attn.index_k_proj", width, hidden, "copied"),
        Tensor("self_attn.index_norms", 2 * width),
    )
    return Layer((*layer.tensors, *tensors), layer.cache._replace(index_dim=width))


def _compressor(name: str, hidden: int, width: int, ratio: int, overlaps: bool) -> list[Tensor]:
    outputs = 2 * width if overlaps else width
    return [
        Tensor(f"{name}.wkv_and_wgate", 2 * outputs, hidden),
        Tensor(f"{name}.positions_and_norm", ratio * outputs + width),
    ]


def compressed(config: Config, ratio: int) -> Layer:
    """DeepSeek-V4's attention, with one entry in the cache for each `ratio` tokens."""
    hidden = config.number("hidden_size")
    heads = config.number("num_attention_heads")
    head_dim = config.number("head_dim")
    query_rank = config.number("q_lora_rank")
    groups = config.number("o_groups")
    outputs = groups * config.number("o_lora_rank")
    tensors = [
        Tensor("attn.wq_a", query_rank, hidden, "copied"),
        Tensor("attn.wkv", head_dim, hidden, "copied"),
        Tensor("attn.wq_b", heads * head_dim, query_rank, "rows"),
        Tensor("attn.wo_a", outputs, heads * head_dim // groups, "rows"),
        Tensor("attn.wo_b", hidden, outputs, "columns"),
        Tensor("attn.norms", query_rank + head_dim + heads),  # and a sink for each head
    ]
    index_heads = config.number("index_n_heads")
    index_dim = config.number("index_head_dim")
    is_indexed = ratio == INDEXED_RATIO
    if ratio:
        tensors += _compressor("attn.compressor", hidden, head_dim, ratio, is_indexed)
    if is_indexed:
        tensors += _compressor("attn.indexer.compressor", hidden, index_dim, ratio, True)
        tensors.append(Tensor("attn.indexer.wq_b", index_heads * index_dim, query_rank, "copied"))
        tensors.append(Tensor("attn.indexer.weights_proj", index_heads, hidden))
    cache = Compressed(
        head_dim=head_dim,
        rotary_dim=config.number("qk_rope_head_dim"),
        window=config.number("sliding_window"),
        groups=groups,
        ratio=ratio,
        index_dim=index_dim if is_indexed else 0,
        picked=config.number("index_topk"),
    )
    return Layer(tuple(tensors), cache)


def _has_own_index(config: Config, index: int) -> bool:
    """In sparse attention, a layer may use the tokens that an earlier layer has picked."""
    pattern = config.option("index_topk_pattern")
    period = config.optional_number("index_topk_freq", 1)
    offset = config.optional_number("index_skip_topk_offset")
    if isinstance(pattern, str | list):
        return "S" not in pattern[index : index + 1]
    return max(index - offset + 1, 0) % period == 0


def _indexer(config: Config, query_rank: int) -> list[Tensor]:
    hidden = config.number("hidden_size")
    heads = config.number("index_n_heads")
    head_dim = config.number("index_head_dim")
    return [
        Tensor("self_attn.indexer.wq_b", heads * head_dim, query_rank, "copied"),
        Tensor("self_attn.indexer.wk", head_dim, hidden),
        Tensor("self_attn.indexer.weights_proj", heads, hidden),
        Tensor("self_attn.indexer.k_norm", 2 * head_dim),
    ]


def latent(config: Config, index: int) -> Layer:
    """DeepSeek's MLA compresses keys and values into one small vector, and caches only that."""
    hidden = config.number("hidden_size")
    heads = config.number("num_attention_heads")
    plain_dim = config.number("qk_nope_head_dim")
    rotary_dim = config.number("qk_rope_head_dim")
    value_dim = config.number("v_head_dim")
    kv_rank = config.number("kv_lora_rank")
    query_rank = config.number("q_lora_rank", 0)
    queries = heads * (plain_dim + rotary_dim)
    tensors = [
        Tensor("self_attn.kv_a_proj_with_mqa", kv_rank + rotary_dim, hidden, "copied"),
        Tensor("self_attn.kv_b_proj", heads * (plain_dim + value_dim), kv_rank, "rows"),
        Tensor("self_attn.o_proj", hidden, heads * value_dim, "columns"),
        Tensor("self_attn.norms", query_rank + kv_rank),
    ]
    if query_rank:
        tensors.append(Tensor("self_attn.q_a_proj", query_rank, hidden, "copied"))
        tensors.append(Tensor("self_attn.q_b_proj", queries, query_rank, "rows"))
    else:
        tensors.append(Tensor("self_attn.q_proj", queries, hidden, "rows"))

    cache = Latent(kv_rank, rotary_dim, sparse=bool(config.option("index_topk")))
    if cache.sparse and _has_own_index(config, index):
        tensors += _indexer(config, query_rank)
        cache = cache._replace(index_dim=config.number("index_head_dim"))
    return Layer(tuple(tensors), cache)


def _gated_delta(config: Config) -> Layer:
    """The linear attention of Qwen3-Next and its successors."""
    state = State(
        heads=config.number("linear_num_value_heads"),
        head_dim=config.number("linear_value_head_dim"),
        groups=config.number("linear_num_key_heads"),
        key_dim=config.number("linear_key_head_dim"),
        conv_tokens=config.number("linear_conv_kernel_dim") - 1,
        in_float32=config.get("mamba_ssm_cache_dtype") == "float32",
    )
    module = config.family.module
    name = module("recurrent")
    hidden = config.number("hidden_size")
    values = state.heads * state.head_dim
    convolved = values + 2 * state.groups * state.key_dim
    tensors = (
        Tensor(f"{name}.{module('qkv')}", convolved, hidden, "rows"),
        Tensor(f"{name}.{module('z')}", values, hidden, "rows"),
        Tensor(f"{name}.{module('ba')}", 2 * state.heads, hidden, "rows"),
        Tensor(f"{name}.out_proj", hidden, values, "columns"),
        Tensor(f"{name}.conv1d", convolved, state.conv_tokens + 1),
        Tensor(f"{name}.norms", 2 * state.heads + state.head_dim),  # and two rates for each head
    )
    return Layer(tensors, state)


def _mamba(config: Config) -> Layer:
    state = State(
        heads=config.number("mamba_num_heads"),
        head_dim=config.number("mamba_head_dim"),
        groups=config.number("n_groups"),
        key_dim=config.number("ssm_state_size"),
        conv_tokens=config.number("conv_kernel") - 1,
        in_float32=config.option("mamba_ssm_cache_dtype") == "float32",
        is_mamba=True,
    )
    name = config.family.module("recurrent")
    hidden = config.number("hidden_size")
    values = state.heads * state.head_dim
    of_groups = 2 * state.groups * state.key_dim
    tensors = (
        Tensor(f"{name}.in_proj", 2 * values + state.heads, hidden, "rows"),
        Tensor(f"{name}.in_proj", of_groups, hidden, "rows", most_parts=state.groups),
        Tensor(f"{name}.out_proj", hidden, values, "columns"),
        Tensor(f"{name}.conv1d", values + of_groups, state.conv_tokens + 2),  # with its bias
        Tensor(f"{name}.norms", 3 * state.heads + values),  # and three rates for each head
    )
    return Layer(tensors, state)


def recurrent(config: Config) -> Layer:
    return _mamba(config) if config.family.recurrent == "mamba" else _gated_delta(config)
