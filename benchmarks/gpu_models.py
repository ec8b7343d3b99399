"""The models of the GPU benchmark. They have real sizes, but need no download."""

from pathlib import Path
from typing import Any

from shardlab.models import built_in

# In the tiny form, these replace the sizes that a config has.
TINY_SIZES = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 1024,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
}


def config_of(name: str, is_tiny: bool) -> Any:
    """transformers' config for a built-in model."""
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    hub_id = built_in.lookup(name)
    assert hub_id
    sizes = dict(built_in.CONFIGS[hub_id])
    if is_tiny:
        sizes |= {key: size for key, size in TINY_SIZES.items() if key in sizes}
    family = sizes.pop("model_type")
    return transformers.AutoConfig.for_model(
        family,
        architectures=[MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family]],
        bos_token_id=1,
        eos_token_id=0,
        pad_token_id=0,
        **sizes,
    )


def save_without_weights(config: Any, folder: Path) -> None:
    """All that `vllm serve --load-format dummy` needs."""
    from shardlab_dev.stand_in_tokenizer import tokenizer

    config.save_pretrained(folder)
    tokenizer(config.vocab_size).save_pretrained(folder)
