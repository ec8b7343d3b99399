"""What sets each family of models apart. A new family needs an entry here, and a test.

The tests compare each family with the models that transformers and vLLM build from its configs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

_USUAL_MODULES = {
    "attention": "self_attn",
    "recurrent": "linear_attn",
    "mlp": "mlp",
    "experts": "mlp.experts",
    "shared": "mlp.shared_experts",
    "router": "mlp.gate",
    "qkv": "in_proj_qkv",
    "z": "in_proj_z",
    "ba": "in_proj_b",
}


@dataclass(frozen=True, kw_only=True)
class Family:
    """How a family differs from Llama."""

    # The further config fields that it has, with the defaults of transformers. A field that is
    # not here changes no count, and the plan says that it was left out.
    fields: Mapping[str, Any] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)  # from its names of fields to ours
    modules: Mapping[str, str] = field(default_factory=dict)  # its own names in _USUAL_MODULES

    norms: int = 2  # in each layer
    qk_norm: Literal["each head", "all heads"] | None = None
    output_bias: bool = True  # whether attention_bias also means the output's
    gated_attention: bool = False
    sinks: bool = False
    compressed_attention: bool = False
    rotary: bool = True
    recurrent: Literal["gated delta", "mamba"] | None = None
    one_part_per_layer: bool = False  # attention or an MLP, never both
    gated_mlp: bool = True
    experts: Literal["in place of the MLP", "beside the MLP"] | None = None
    # Under expert parallelism with replicas, vLLM gives most families' GPUs a whole copy.
    copies_shared_experts: bool = True

    first_vllm: tuple[int, int] = (0, 0)  # the first release that has it
    reasoning_parser: str | None = None  # vLLM's name
    thinking_names: str = ""  # if only some of the family think, a pattern for their names
    has_own_code: bool = False  # its tokenizer is Python code in the model's repository

    def module(self, part: str) -> str:
        return self.modules.get(part, _USUAL_MODULES[part])

    def but(self, fields: Mapping[str, Any] | None = None, **changes: Any) -> "Family":
        """A relative, with further `fields` and other `changes`."""
        return replace(self, fields={**self.fields, **(fields or {})}, **changes)


_LATENT = {"kv_lora_rank": None}
_SPARSE = {
    "index_topk": None,
    "index_topk_freq": 1,
    "index_topk_pattern": None,
    "index_skip_topk_offset": 2,
}
_DEEPSEEK_EXPERTS = {
    "first_k_dense_replace": 0,
    "moe_layer_freq": 1,
    "mlp_layer_types": None,
    "n_shared_experts": 0,
}
_QWEN_EXPERTS = {"decoder_sparse_step": 1, "mlp_only_layers": None}
_QWEN_SHARED_EXPERT = {"shared_expert_intermediate_size": None, "shared_expert_gate": True}
_QWEN_MODULES = {"shared": "mlp.shared_expert"}
_QWEN_WINDOWS = {"use_sliding_window": False, "max_window_layers": 0}
_ONLY_EXPERTS = {"intermediate_size": "moe_intermediate_size"}
_BLOCK_SPARSE = {"experts": "block_sparse_moe.experts", "router": "block_sparse_moe.gate"}

_LLAMA = Family()
_MIXTRAL = Family(experts="in place of the MLP", renames=_ONLY_EXPERTS, modules=_BLOCK_SPARSE)

_QWEN2 = Family(fields=_QWEN_WINDOWS | {"attention_bias": True}, output_bias=False)
_QWEN3 = Family(
    fields=_QWEN_WINDOWS, qk_norm="each head", first_vllm=(0, 8), reasoning_parser="qwen3"
)
_QWEN3_MOE = _QWEN3.but(_QWEN_EXPERTS, experts="in place of the MLP")
_QWEN3_5 = _QWEN3.but(
    {"full_attention_interval": 4, "attn_output_gate": True, "mlp_only_layers": None},
    renames={"mamba_ssm_dtype": "mamba_ssm_cache_dtype"},
    gated_attention=True,
    recurrent="gated delta",
    first_vllm=(0, 17),
)
_QWEN3_5_MOE = _QWEN3_5.but(
    _QWEN_EXPERTS | _QWEN_SHARED_EXPERT, experts="in place of the MLP", modules=_QWEN_MODULES
)

_GEMMA = Family(fields={"head_dim": 256, "tie_word_embeddings": True})
_GEMMA2 = _GEMMA.but({"sliding_window": 4096, "sliding_window_pattern": 2}, norms=4)
_GEMMA3 = _GEMMA2.but({"sliding_window_pattern": 6}, qk_norm="each head", first_vllm=(0, 8))
_GEMMA4 = _GEMMA3.but(
    {
        "sliding_window": 512,
        "global_head_dim": 512,
        "num_global_key_value_heads": None,
        "per_layer_config": None,
        "attention_k_eq_v": False,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 262144,
        "enable_moe_block": False,
    },
    renames={
        "top_k_experts": "num_experts_per_tok",
        "expert_intermediate_size": "moe_intermediate_size",
    },
    modules={"experts": "experts", "router": "router.proj"},
    experts="beside the MLP",
    first_vllm=(0, 19),
    reasoning_parser="gemma4",
)

_DEEPSEEK = Family(fields=_LATENT | _SPARSE | _DEEPSEEK_EXPERTS, experts="in place of the MLP")
_GLM4 = Family(
    fields=_DEEPSEEK_EXPERTS | {"use_qk_norm": False},
    qk_norm="each head",
    output_bias=False,
    experts="in place of the MLP",
    copies_shared_experts=False,
    first_vllm=(0, 10),
    reasoning_parser="glm45",
)

_DEEPSEEK_V4 = Family(
    fields={"n_shared_experts": 1, "hc_mult": 4, "expert_dtype": "fp4", "num_hash_layers": 0},
    modules={"experts": "ffn.experts", "shared": "ffn.shared_experts", "router": "ffn.gate"},
    compressed_attention=True,
    experts="in place of the MLP",
    first_vllm=(0, 21),
    reasoning_parser="deepseek_v4",
)
_MINIMAX_M3 = Family(
    fields={
        "moe_layer_freq": None,
        "first_k_dense_replace": 0,
        "n_shared_experts": 1,
        "shared_expert_intermediate_size": None,
        "sparse_attention_config": None,
        "use_qk_norm": True,
    },
    renames=_ONLY_EXPERTS
    | {
        "dense_intermediate_size": "intermediate_size",
        "shared_intermediate_size": "shared_expert_intermediate_size",
    },
    modules=_BLOCK_SPARSE | {"shared": "block_sparse_moe.shared_experts"},
    qk_norm="each head",
    experts="in place of the MLP",
    copies_shared_experts=False,
    first_vllm=(0, 24),
    reasoning_parser="minimax_m3",
)

_GRANITE_MOE = Family(
    renames=_ONLY_EXPERTS | {"shared_intermediate_size": "intermediate_size"},
    modules=_BLOCK_SPARSE | {"mlp": "shared_mlp", "recurrent": "mamba"},
    experts="beside the MLP",
)
_GRANITE_MAMBA = {
    "mamba_n_heads": "mamba_num_heads",
    "mamba_d_head": "mamba_head_dim",
    "mamba_n_groups": "n_groups",
    "mamba_d_state": "ssm_state_size",
    "mamba_d_conv": "conv_kernel",
}

FAMILIES = {
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "ministral3": _LLAMA.but(first_vllm=(0, 12)),
    "phi3": _LLAMA,
    "granite": _LLAMA,
    "smollm3": Family(fields={"use_sliding_window": False, "tie_word_embeddings": True}),
    "apertus": Family(qk_norm="each head", gated_mlp=False, first_vllm=(0, 10)),
    "mixtral": _MIXTRAL,
    "minimax_m2": _MIXTRAL.but(
        {"use_qk_norm": True},
        qk_norm="all heads",
        first_vllm=(0, 11),
        reasoning_parser="minimax_m2",
    ),
    "minimax_m3": _MINIMAX_M3,
    "gpt_oss": _MIXTRAL.but(
        {
            "sliding_window": 128,
            "sliding_window_pattern": 2,
            "attention_bias": True,
            "expert_bias": True,
        },
        renames=_ONLY_EXPERTS | {"experts_per_token": "num_experts_per_tok"},
        modules={"router": "mlp.router"},
        sinks=True,
        first_vllm=(0, 10),
        reasoning_parser="openai_gptoss",
    ),
    "qwen": _QWEN2.but({"intermediate_size_is_doubled": True}),
    "qwen2": _QWEN2,
    "qwen2_moe": _QWEN2.but(
        _QWEN_EXPERTS | _QWEN_SHARED_EXPERT,
        experts="in place of the MLP",
        modules=_QWEN_MODULES,
        copies_shared_experts=False,
    ),
    "qwen3": _QWEN3.but({"head_dim": 128}),
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_text": _QWEN3.but({"head_dim": 128}, first_vllm=(0, 11)),
    "qwen3_vl_moe_text": _QWEN3_MOE.but(first_vllm=(0, 11)),
    "qwen3_next": _QWEN3_5_MOE.but(
        modules=_QWEN_MODULES | {"qkv": "in_proj_qkvz", "z": "in_proj_qkvz", "ba": "in_proj_ba"},
        first_vllm=(0, 10),
    ),
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5_MOE,
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA3,
    "gemma4_text": _GEMMA4,
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK.but(reasoning_parser="deepseek_v3", thinking_names=r"V3\.\d"),
    "deepseek_v32": _DEEPSEEK.but(first_vllm=(0, 11), reasoning_parser="deepseek_v3"),
    "deepseek_v4": _DEEPSEEK_V4,
    "kimi_k2": _DEEPSEEK.but(
        reasoning_parser="kimi_k2", thinking_names=r"K2\.\d", has_own_code=True
    ),
    "glm4_moe": _GLM4,
    "glm4_moe_lite": _DEEPSEEK.but(
        {"first_k_dense_replace": 1},
        copies_shared_experts=False,
        first_vllm=(0, 15),
        reasoning_parser="glm45",
    ),
    "glm_moe_dsa": _DEEPSEEK.but(first_vllm=(0, 16), reasoning_parser="glm45"),
    # A layer with chunked attention keeps as many tokens as one with a sliding window.
    "llama4_text": Family(
        fields={
            "sliding_window": 8192,
            "sliding_window_pattern": 4,
            "layers_with_window": None,
            "decoder_sparse_step": 1,
            "moe_layers": None,
            "n_shared_experts": 1,
            "use_qk_norm": True,
        },
        renames={
            "attention_chunk_size": "sliding_window",
            "no_rope_layers": "layers_with_window",
            "no_rope_layer_interval": "sliding_window_pattern",
            "nope_layer_interval": "sliding_window_pattern",
            "interleave_moe_layer_step": "decoder_sparse_step",
            "intermediate_size": "moe_intermediate_size",
            "intermediate_size_mlp": "intermediate_size",
        },
        modules={
            "mlp": "feed_forward",
            "experts": "feed_forward.experts",
            "shared": "feed_forward.shared_expert",
            "router": "feed_forward.router",
        },
        experts="in place of the MLP",
        first_vllm=(0, 8),
    ),
    "nemotron_h": Family(
        fields={
            "n_shared_experts": 1,
            "shared_expert_intermediate_size": None,
            "moe_latent_size": None,
            "mamba_ssm_cache_dtype": "float32",
        },
        renames={
            "attention_head_dim": "head_dim",
            "moe_shared_expert_intermediate_size": "shared_expert_intermediate_size",
        },
        modules={
            **dict.fromkeys(("attention", "recurrent", "mlp"), "mixer"),
            "experts": "mixer.experts",
            "shared": "mixer.shared_experts",
            "router": "mixer.gate",
        },
        norms=1,
        rotary=False,
        recurrent="mamba",
        one_part_per_layer=True,
        gated_mlp=False,
        experts="in place of the MLP",
        first_vllm=(0, 9),
        reasoning_parser="nemotron_v3",
        thinking_names=r"Nemotron-3",
    ),
    "granitemoe": _GRANITE_MOE,
    "granitemoeshared": _GRANITE_MOE.but(first_vllm=(0, 8)),
    "granitemoehybrid": _GRANITE_MOE.but(
        renames={**_GRANITE_MOE.renames, **_GRANITE_MAMBA},
        rotary=False,
        recurrent="mamba",
        first_vllm=(0, 9),
    ),
}
# For any other family, the files give the weights, and these fields the cache.
UNKNOWN = Family(
    fields=_LATENT | {"multi_query": False, "use_sliding_window": True, "max_window_layers": 0},
    rotary=False,
)
