"""Descriptions of recent models: mixtures of experts, hybrids, and models that read images.

Each has only the sizes that the planner needs. The tests compare them with the published configs.
"""

from typing import Any

from shardlab.models.classic_models import config

_BLOCK_FP8 = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}


def _experts(count: int, active: int, width: int, dense_layers: int) -> dict[str, int]:
    """In DeepSeek's names, which Kimi and GLM use too. All of them have one shared expert."""
    return {
        "n_routed_experts": count,
        "num_experts_per_tok": active,
        "moe_intermediate_size": width,
        "first_k_dense_replace": dense_layers,
        "n_shared_experts": 1,
    }


def _latent(query_rank: int, plain_dim: int, value_dim: int) -> dict[str, int]:
    return {
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "q_lora_rank": query_rank,
        "qk_nope_head_dim": plain_dim,
        "v_head_dim": value_dim,
    }


def _index(heads: int) -> dict[str, int]:
    return {"index_n_heads": heads, "index_head_dim": 128, "index_topk": 2048}


def _with_images(family: str, text: dict[str, Any], **tower: object) -> dict[str, Any]:
    return {"model_type": family, "text_config": text, "vision_config": tower, "dtype": "bfloat16"}


def _gpt_oss(layers: int, experts: int) -> dict[str, Any]:
    unquantized = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    return config(
        "gpt_oss",
        layers=layers,
        hidden=2880,
        intermediate=2880,
        heads=64,
        kv_heads=8,
        vocab=201088,
        context=131072,
        head_dim=64,
        num_local_experts=experts,
        num_experts_per_tok=4,
        quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": unquantized},
    )


def _like_deepseek(family: str, heads: int, vocab: int, context: int) -> dict[str, Any]:
    return config(
        family,
        layers=61,
        hidden=7168,
        intermediate=18432,
        heads=heads,
        kv_heads=heads,
        vocab=vocab,
        context=context,
        quantization_config=_BLOCK_FP8,
        **_latent(query_rank=1536, plain_dim=128, value_dim=128),
    )


_DEEPSEEK = _like_deepseek("deepseek_v3", heads=128, vocab=129280, context=163840)
_DEEPSEEK |= _experts(256, active=8, width=2048, dense_layers=3)
_KIMI = _like_deepseek("kimi_k2", heads=64, vocab=163840, context=131072)
_KIMI |= _experts(384, active=8, width=2048, dense_layers=1)
_INT4_EXPERTS = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "ignore": ["lm_head", "re:.*(self_attn|shared_experts|mlp.(gate|up|gate_up|down)_proj).*"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32},
        }
    },
}


def _glm4(layers: int, hidden: int, intermediate: int, context: int) -> dict[str, Any]:
    return config(
        "glm4_moe",
        layers=layers,
        hidden=hidden,
        intermediate=intermediate,
        heads=96,
        kv_heads=8,
        vocab=151552,
        context=context,
        head_dim=128,
        attention_bias=True,
        partial_rotary_factor=0.5,
    )


def _qwen3_moe(layers: int, hidden: int, heads: int, width: int) -> dict[str, Any]:
    return config(
        "qwen3_moe",
        layers=layers,
        hidden=hidden,
        intermediate=3 * hidden,
        heads=heads,
        kv_heads=4,
        vocab=151936,
        context=40960,
        head_dim=128,
        **_qwen_experts(128, active=8, width=width),
    )


def _qwen_experts(count: int, active: int, width: int) -> dict[str, int]:
    return {"num_experts": count, "num_experts_per_tok": active, "moe_intermediate_size": width}


def _qwen_hybrid(
    family: str, layers: int, hidden: int, heads: int, kv_heads: int, value_heads: int
) -> dict[str, Any]:
    """Three of every four layers have linear attention."""
    return config(
        family,
        layers=layers,
        hidden=hidden,
        intermediate=17408,  # only the dense model uses it
        heads=heads,
        kv_heads=kv_heads,
        vocab=151936,
        context=262144,
        head_dim=256,
        partial_rotary_factor=0.25,
        linear_num_key_heads=16,
        linear_num_value_heads=value_heads,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        linear_conv_kernel_dim=4,
    )


def _qwen3_5(family: str, text: dict[str, Any]) -> dict[str, Any]:
    text = text | {"vocab_size": 248320, "mamba_ssm_dtype": "float32"}
    return _with_images(
        family,
        text,
        depth=27,
        hidden_size=1152,
        intermediate_size=4304,
        patch_size=16,
        out_hidden_size=text["hidden_size"],
    )


def _gemma4(**sizes: Any) -> dict[str, Any]:
    text = config(
        "gemma4_text",
        vocab=262144,
        context=262144,
        sliding_window=1024,
        attention_k_eq_v=True,
        hidden_size_per_layer_input=0,
        **sizes,
    )
    return _with_images(
        "gemma4",
        text,
        num_hidden_layers=27,
        hidden_size=1152,
        intermediate_size=4304,
        num_attention_heads=16,
        num_key_value_heads=16,
        head_dim=72,
        patch_size=16,
        position_embedding_size=10240,
    )


_SHARED_EXPERT = {"shared_expert_intermediate_size": 512}
# Mamba and experts alternate, and attention stands between runs of them.
_NEMOTRON_LAYERS = "*E".join("ME" * run + "M" for run in (3, 3, 3, 4, 4, 4, 4, 3, 3)) + "E"

CONFIGS = {
    "openai/gpt-oss-20b": _gpt_oss(layers=24, experts=32),
    "openai/gpt-oss-120b": _gpt_oss(layers=36, experts=128),
    "deepseek-ai/DeepSeek-R1": _DEEPSEEK,
    "deepseek-ai/DeepSeek-V3.2": _DEEPSEEK | _index(heads=64) | {"model_type": "deepseek_v32"},
    "moonshotai/Kimi-K2-Instruct": _KIMI,
    "moonshotai/Kimi-K2.5": _with_images(
        "kimi_k25",
        _KIMI | {"max_position_embeddings": 262144, "quantization_config": _INT4_EXPERTS},
        vt_num_hidden_layers=27,
        vt_hidden_size=1152,
        vt_intermediate_size=4304,
        patch_size=14,
    ),
    "zai-org/GLM-4.5-Air": _glm4(layers=46, hidden=4096, intermediate=10944, context=131072)
    | _experts(128, active=8, width=1408, dense_layers=1),
    "zai-org/GLM-4.7": _glm4(layers=92, hidden=5120, intermediate=12288, context=202752)
    | _experts(160, active=8, width=1536, dense_layers=3)
    | {"use_qk_norm": True},
    "zai-org/GLM-5.2-FP8": config(
        "glm_moe_dsa",
        layers=78,
        hidden=6144,
        intermediate=12288,
        heads=64,
        kv_heads=64,
        vocab=154880,
        context=1048576,
        index_topk_freq=4,
        index_skip_topk_offset=3,
        quantization_config=_BLOCK_FP8,
        **_latent(query_rank=2048, plain_dim=192, value_dim=256),
        **_index(heads=32),
        **_experts(256, active=8, width=2048, dense_layers=3),
    ),
    "Qwen/Qwen3-30B-A3B": _qwen3_moe(layers=48, hidden=2048, heads=32, width=768),
    "Qwen/Qwen3-235B-A22B": _qwen3_moe(layers=94, hidden=4096, heads=64, width=1536),
    "Qwen/Qwen3-Next-80B-A3B-Instruct": _qwen_hybrid(
        "qwen3_next", layers=48, hidden=2048, heads=16, kv_heads=2, value_heads=32
    )
    | _qwen_experts(512, active=10, width=512)
    | _SHARED_EXPERT,
    "Qwen/Qwen3.5-27B": _qwen3_5(
        "qwen3_5",
        _qwen_hybrid("qwen3_5_text", layers=64, hidden=5120, heads=24, kv_heads=4, value_heads=48),
    ),
    "Qwen/Qwen3.5-35B-A3B": _qwen3_5(
        "qwen3_5_moe",
        _qwen_hybrid(
            "qwen3_5_moe_text", layers=40, hidden=2048, heads=16, kv_heads=2, value_heads=32
        )
        | _qwen_experts(256, active=8, width=512)
        | _SHARED_EXPERT,
    ),
    "google/gemma-4-26B-A4B-it": _gemma4(
        layers=30,
        hidden=2816,
        intermediate=2112,
        heads=16,
        kv_heads=8,
        num_global_key_value_heads=2,
        enable_moe_block=True,
        num_experts=128,
        top_k_experts=8,
        moe_intermediate_size=704,
    ),
    "google/gemma-4-31B-it": _gemma4(
        layers=60,
        hidden=5376,
        intermediate=21504,
        heads=32,
        kv_heads=16,
        num_global_key_value_heads=4,
    ),
    "meta-llama/Llama-4-Scout-17B-16E-Instruct": _with_images(
        "llama4",
        config(
            "llama4_text",
            layers=48,
            hidden=5120,
            intermediate=8192,
            heads=40,
            kv_heads=8,
            vocab=202048,
            context=10485760,
            intermediate_size_mlp=16384,
            num_local_experts=16,
            num_experts_per_tok=1,
        ),
    ),
    "mistralai/Mistral-Small-3.1-24B-Instruct-2503": _with_images(
        "mistral3",
        config(
            "mistral",
            layers=40,
            hidden=5120,
            intermediate=32768,
            heads=32,
            kv_heads=8,
            vocab=131072,
            context=131072,
            head_dim=128,
            sliding_window=None,
        ),
        num_hidden_layers=24,
        hidden_size=1024,
        intermediate_size=4096,
        image_size=1540,
        patch_size=14,
    ),
    "MiniMaxAI/MiniMax-M2.5": config(
        "minimax_m2",
        layers=62,
        hidden=3072,
        intermediate=1536,
        heads=48,
        kv_heads=8,
        vocab=200064,
        context=196608,
        head_dim=128,
        partial_rotary_factor=0.5,
        num_local_experts=256,
        num_experts_per_tok=8,
        quantization_config=_BLOCK_FP8,
    ),
    "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16": config(
        "nemotron_h",
        layers=88,
        hidden=4096,
        intermediate=2688,
        heads=32,
        kv_heads=2,
        vocab=131072,
        context=262144,
        hybrid_override_pattern=_NEMOTRON_LAYERS,
        mamba_num_heads=128,
        mamba_head_dim=64,
        n_groups=8,
        ssm_state_size=128,
        conv_kernel=4,
        n_routed_experts=512,
        num_experts_per_tok=22,
        moe_intermediate_size=2688,
        moe_latent_size=1024,
        moe_shared_expert_intermediate_size=5376,
    ),
    "swiss-ai/Apertus-70B-Instruct-2509": config(
        "apertus",
        layers=80,
        hidden=8192,
        intermediate=43008,
        heads=64,
        kv_heads=8,
        vocab=131072,
        context=65536,
    ),
    "ibm-granite/granite-3.1-1b-a400m-instruct": config(
        "granitemoe",
        layers=24,
        hidden=1024,
        intermediate=512,
        heads=16,
        kv_heads=8,
        vocab=49155,
        context=131072,
        tie_word_embeddings=True,
        num_local_experts=32,
        num_experts_per_tok=8,
    ),
}
