"""The fields of a config that the counting has not read. They must not go unnoticed."""

import re

from shardlab.models.config import Config

MOST_NAMED_FIELDS = 6

# Patterns for the whole names of fields that change neither the weights nor the cache.
_HARMLESS = re.compile(
    "|".join(
        [
            # Bookkeeping, and the defaults of `generate`
            r"_.*|auto_map|architectures|.*_version|(torch_)?dtype|use_(cache|bfloat16)|unsloth.*",
            r".*token_(ids?|index)|.*_placeholder|tokenizer_class|ignore_index|id2label|label2id",
            r"return_.*|output_(attentions|hidden_states|scores|router_logits)|is_decoder",
            r"(max|min)_length|num_(beams|beam_groups|return_sequences|logits_to_keep)|top_[kp]",
            r"do_sample|temperature|typical_p|.*_penalty|task_specific_params|summary_.*",
            r"is_llama_config|for_llm_compressor|cache_implementation|language_model_only",
            # Training
            r".*(dropout|pdrop).*|init.*|.*_loss.*|seq_aux|.*jitter.*|pretraining_tp|ep_size",
            r"gradient_checkpointing|rescale_prenorm_residual|time_step_.*",
            # Positions
            r".*(rope|rotary).*|original_max_position_embeddings|position_embedding_type",
            r"use_(dynamic_ntk|logn_attn)|n_ctx",
            # Arithmetic that has no weights, or too few to matter
            r".*(_eps|epsilon)|.*_(act|activation)|activation_function|swiglu_.*|.*softcap.*",
            r".*_(multiplier|scaling|scaling_factor|scale|scalar)|scale_attn_weights|qk_norm.*",
            r"attn_temperature_tuning|use_bidirectional_attention|output_gate_type|.*conv_bias",
            r"use_(mamba_kernels|flash_attn|parallel_residual)|(mamba_)?chunk_size|no_bias|bf16",
            r"use_gemma_norm|hc_sinkhorn_iters",
            # The router's way to choose
            r"n_group|topk_.*|norm_topk_prob|scoring_func|use_routing_bias|moe_router_dtype",
            r"moe_shared_expert_overlap",
            # Layers that predict further tokens. vLLM loads them only for speculative decoding.
            r".*mtp.*|num_nextn_predict_layers",
            # What other fields have said already
            r"use_qk_norm|sliding_window_size|qk_head_dim|indexer_types|attn_type_list",
            r"(mamba_)?expand|kv_channels",
            # Images
            r"vision_feature_.*|image_(seq_length|grid_pinpoints)|use_image_newline_parameter",
            r"use_unified_vision_chunk|multimodal_projector_bias",
            r"img_token_compression_config|process_image_mode",
        ]
    )
)
# Ordinary fields, which a family that has them leaves unread where other fields make them moot.
_COMMON = (
    "intermediate_size",
    "sliding_window_pattern",
    "max_position_embeddings",
    "tie_word_embeddings",
    "vocab_size",
    "hidden_size",
)
# Signs that a layer keeps something other than a key and a value for each KV head.
_OTHER_CACHE = re.compile(
    r"mamba|ssm_|state_size|linear_att|conv_kernel|recurren|hybrid|block_(configs|types?)"
    r"|compress_r|index_|sparse_att|kv_shar|shared_kv|cross_attention|attention_chunk"
    r"|attn_type|attention_types|attn_layer|attention_layers|full_attention|local_att|window_size"
    r"|(global|swa|v|value|qk_\w+)_head_dim|(global|swa)_\w*heads|kv_heads?|query_groups"
    r"|multi_query_group|per_layer_config|attention_other"
)
_LESS_CACHE = re.compile(r"kv_shar|shared_kv|compress|window|chunk|local_att")


def fields(config: Config) -> list[str]:
    """The unread fields that are switched on, and that may change the model's structure."""
    ours = {*_COMMON, *config.family.fields, *config.family.renames}
    names = []
    for name, value in config.unread().items():
        if value and name not in ours and not _HARMLESS.fullmatch(name):
            names.append(name)
    return names


def signs_of_another_cache(names: list[str]) -> list[str]:
    return [name for name in names if _OTHER_CACHE.search(name)]


def listed(names: list[str]) -> str:
    text = ", ".join(repr(name[:50]) for name in names[:MOST_NAMED_FIELDS])
    if len(names) > MOST_NAMED_FIELDS:
        text += f" and {len(names) - MOST_NAMED_FIELDS} more"
    return text


def assumptions(names: list[str]) -> list[str]:
    """Sentences that say what was left out, and in which direction the plan may be wrong."""
    saving = [name for name in names if _LESS_CACHE.search(name)]
    adding = [name for name in names if name not in saving]
    sentences = []
    if adding:
        sentences.append(
            f"The planner does not understand {listed(adding)} in this config, and has left that "
            "out. If it adds weights or cache, the model needs more memory than planned."
        )
    if saving:
        sentences.append(
            f"The planner does not understand {listed(saving)} in this config, and has left that "
            "out. It may shorten the cache, so the model may need less memory than planned."
        )
    return sentences
