"""Descriptions of popular models with one kind of layer."""

from typing import Any


def config(
    family: str,
    *,
    layers: int,
    hidden: int,
    intermediate: int,
    heads: int,
    kv_heads: int,
    vocab: int,
    context: int,
    **more: object,
) -> dict[str, Any]:
    """A config with transformers' names for the fields."""
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        "max_position_embeddings": context,
        "dtype": "bfloat16",
        **more,
    }


_LLAMA_70B = config(
    "llama",
    layers=80,
    hidden=8192,
    intermediate=28672,
    heads=64,
    kv_heads=8,
    vocab=128256,
    context=131072,
)
_LLAMA_405B = config(
    "llama",
    layers=126,
    hidden=16384,
    intermediate=53248,
    heads=128,
    kv_heads=8,
    vocab=128256,
    context=131072,
)
# Meta quantized only the feed-forward matrices, and not those of the first and last layer.
_META_FP8 = {
    "quant_method": "fbgemm_fp8",
    "modules_to_not_convert": ["self_attn", "layers.0", "layers.125"],
}
# Red Hat quantized every matrix but the output head. vLLM loads this format on an A100 too.
_DYNAMIC_FP8 = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
            "input_activations": {
                "num_bits": 8,
                "type": "float",
                "strategy": "token",
                "dynamic": True,
            },
        }
    },
}

CONFIGS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": config(
        "llama",
        layers=30,
        hidden=576,
        intermediate=1536,
        heads=9,
        kv_heads=3,
        vocab=49152,
        context=8192,
        tie_word_embeddings=True,
    ),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": config(
        "llama",
        layers=24,
        hidden=2048,
        intermediate=8192,
        heads=32,
        kv_heads=32,
        vocab=49152,
        context=8192,
        tie_word_embeddings=True,
    ),
    "meta-llama/Llama-3.2-1B-Instruct": config(
        "llama",
        layers=16,
        hidden=2048,
        intermediate=8192,
        heads=32,
        kv_heads=8,
        vocab=128256,
        context=131072,
        tie_word_embeddings=True,
    ),
    "meta-llama/Llama-3.1-8B-Instruct": config(
        "llama",
        layers=32,
        hidden=4096,
        intermediate=14336,
        heads=32,
        kv_heads=8,
        vocab=128256,
        context=131072,
    ),
    "meta-llama/Llama-3.1-70B-Instruct": _LLAMA_70B,
    "meta-llama/Llama-3.3-70B-Instruct": _LLAMA_70B,
    "meta-llama/Llama-3.1-405B-Instruct": _LLAMA_405B,
    "meta-llama/Llama-3.1-405B-Instruct-FP8": _LLAMA_405B | {"quantization_config": _META_FP8},
    "RedHatAI/Meta-Llama-3.1-405B-Instruct-FP8-dynamic": _LLAMA_405B
    | {"quantization_config": _DYNAMIC_FP8},
    "Qwen/Qwen2.5-7B-Instruct": config(
        "qwen2",
        layers=28,
        hidden=3584,
        intermediate=18944,
        heads=28,
        kv_heads=4,
        vocab=152064,
        context=32768,
    ),
    "Qwen/Qwen2.5-72B-Instruct": config(
        "qwen2",
        layers=80,
        hidden=8192,
        intermediate=29568,
        heads=64,
        kv_heads=8,
        vocab=152064,
        context=32768,
    ),
    "Qwen/Qwen3-8B": config(
        "qwen3",
        layers=36,
        hidden=4096,
        intermediate=12288,
        heads=32,
        kv_heads=8,
        vocab=151936,
        context=40960,
        head_dim=128,
    ),
    "Qwen/Qwen3-32B": config(
        "qwen3",
        layers=64,
        hidden=5120,
        intermediate=25600,
        heads=64,
        kv_heads=8,
        vocab=151936,
        context=40960,
        head_dim=128,
    ),
    "microsoft/phi-4": config(
        "phi3",
        layers=40,
        hidden=5120,
        intermediate=17920,
        heads=40,
        kv_heads=10,
        vocab=100352,
        context=16384,
    ),
    "mistralai/Mixtral-8x7B-Instruct-v0.1": config(
        "mixtral",
        layers=32,
        hidden=4096,
        intermediate=14336,
        heads=32,
        kv_heads=8,
        vocab=32000,
        context=32768,
        num_local_experts=8,
        num_experts_per_tok=2,
    ),
    "mistralai/Mixtral-8x22B-Instruct-v0.1": config(
        "mixtral",
        layers=56,
        hidden=6144,
        intermediate=16384,
        heads=48,
        kv_heads=8,
        vocab=32768,
        context=65536,
        num_local_experts=8,
        num_experts_per_tok=2,
    ),
}
