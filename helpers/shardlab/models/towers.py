"""The encoders of images that stand before a language model, with their projectors."""

from collections.abc import Callable
from typing import Any

from shardlab import InputError
from shardlab.models.config import Config
from shardlab.models.shape import Tower

_COLOURS = 3
# The processors' limits are not in config.json. These are the makers' defaults.
_QWEN_MOST_TOKENS = 16384
_KIMI_MOST_TOKENS = 4096
_MINIMAX_IMAGE_TOKENS = 576
_MINIMAX_VIDEO_TOKENS = 192_000
_LLAMA4_MOST_TILES = 17
_LLAVA_NEXT_MOST_TILES = 5

# Copies of Llama 4's config often lack the tower, which is the same in Scout and Maverick.
_LLAMA4_TOWER = {
    "hidden_size": 1408,
    "intermediate_size": 5632,
    "num_hidden_layers": 34,
    "image_size": 336,
    "patch_size": 14,
    "projector_input_dim": 4096,
    "vision_output_dim": 4096,
}


def _linear(inputs: int, outputs: int) -> int:
    """A matrix and its bias."""
    return outputs * (inputs + 1)


def _usual_block(width: int, mlp_width: int) -> int:
    """Attention, an MLP of two matrices, and two norms, all with biases."""
    mlp = _linear(width, mlp_width) + _linear(mlp_width, width)
    return 4 * _linear(width, width) + mlp + 4 * width


def _gated_block(width: int, mlp_width: int, norms: int) -> int:
    """Attention and an MLP of three matrices, with no biases."""
    return 4 * width * width + 3 * width * mlp_width + norms * width


def _merger(merged_width: int, hidden: int) -> int:
    """Two layers that turn a square of neighbouring patches into one token."""
    return _linear(merged_width, merged_width) + _linear(merged_width, hidden)


def _pixels(tower: Config) -> int:
    return _COLOURS * tower.number("patch_size") ** 2


def _patches(tower: Config) -> int:
    return (tower.number("image_size") // tower.number("patch_size")) ** 2


def _clip_or_siglip(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    patches = _patches(tower)
    parameters = tower.number("num_hidden_layers") * _usual_block(width, mlp_width)
    parameters += width * (_pixels(tower) + patches)
    if tower.model_type == "clip_vision_model":
        parameters += 6 * width  # two norms, the class token and its position
    else:
        parameters += 3 * width  # one norm, and the patches' bias

    if whole.model_type == "gemma3":
        tokens = whole.number("mm_tokens_per_image", 256)
        parameters += width * hidden + width
        return Tower(parameters, width, mlp_width, max(1, patches // tokens), tokens)
    parameters += _linear(width, hidden) + _linear(hidden, hidden)
    if whole.model_type == "llava_next":  # one more embedding ends a row of the image
        return Tower(parameters + hidden, width, mlp_width, 1, _LLAVA_NEXT_MOST_TILES * patches)
    return Tower(parameters, width, mlp_width, 1, patches)


def _pixtral(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    merged = whole.number("spatial_merge_size", 2) ** 2
    encoder = tower.number("num_hidden_layers") * _gated_block(width, mlp_width, norms=2)
    encoder += width * _pixels(tower) + width
    projector = width + merged * width * width + width * hidden + hidden * hidden
    return Tower(encoder + projector, width, mlp_width, merged, _patches(tower) // merged)


def _qwen3(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    merged = tower.number("spatial_merge_size", 2) ** 2
    hidden = tower.number("out_hidden_size", hidden)
    parameters = tower.number("depth") * _usual_block(width, mlp_width)
    parameters += _linear(tower.number("temporal_patch_size", 2) * _pixels(tower), width)
    parameters += tower.number("num_position_embeddings", 2304) * width
    parameters += 2 * width + _merger(merged * width, hidden)
    # Qwen3-VL also passes on what some of the encoder's inner layers see.
    inner = len(tower.items("deepstack_visual_indexes"))
    parameters += inner * (2 * merged * width + _merger(merged * width, hidden))
    return Tower(parameters, width, mlp_width, merged, _QWEN_MOST_TOKENS, features=1 + inner)


def _kimi(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("vt_hidden_size", 0) or tower.number("hidden_size")
    mlp_width = tower.number("vt_intermediate_size", 0) or tower.number("intermediate_size")
    layers = tower.number("vt_num_hidden_layers", 0) or tower.number("num_hidden_layers")
    positions = tower.number("init_pos_emb_height", 64) * tower.number("init_pos_emb_width", 64)
    merged = 4
    parameters = layers * _usual_block(width, mlp_width) + _linear(_pixels(tower), width)
    parameters += positions * width + 4 * width + _merger(merged * width, hidden)
    return Tower(parameters, width, mlp_width, merged, _KIMI_MOST_TOKENS)


def _llama4(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    patches = _patches(tower)
    adapter_width = tower.number("projector_input_dim")
    parameters = tower.number("num_hidden_layers") * _usual_block(width, mlp_width)
    parameters += width * (_pixels(tower) + patches + 6)  # with two norms, and the class token
    parameters += (mlp_width + adapter_width) * adapter_width
    parameters += tower.number("vision_output_dim") * hidden
    return Tower(parameters, width, mlp_width, 4, _LLAMA4_MOST_TILES * patches // 4)


def _gemma4_audio(audio: Config, hidden: int) -> int:
    """Its matrices. The norms and convolutions add a thousandth."""
    width = audio.number("hidden_size", 1024)
    outputs = audio.number("output_proj_dims", 1536)
    layer = (2 * 8 + 5 + 3) * width * width  # two MLPs, attention, and a convolution's two sides
    return (
        audio.number("num_hidden_layers", 12) * layer + width * width + outputs * (width + hidden)
    )


def _gemma4(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    layer = _gated_block(width, mlp_width, norms=4) + 2 * tower.number("head_dim")
    parameters = tower.number("num_hidden_layers") * layer
    parameters += width * (_pixels(tower) + 2 * tower.number("position_embedding_size") + hidden)
    if whole.get("audio_config"):
        parameters += _gemma4_audio(_part(whole, "audio_config"), hidden)
    pooled = tower.number("pooling_kernel_size", 3) ** 2
    tokens = whole.number("vision_soft_tokens_per_image", 280)
    return Tower(parameters, width, mlp_width, pooled, tokens, is_split=False)


def _minimax(whole: Config, tower: Config, hidden: int) -> Tower:
    width = tower.number("hidden_size")
    mlp_width = tower.number("intermediate_size")
    compression = tower.part("img_token_compression_config")
    merged = compression.number("spatial_merge_size", 2) ** 2
    between = whole.number("projector_hidden_size", hidden)
    parameters = tower.number("num_hidden_layers") * _usual_block(width, mlp_width)
    parameters += width * (compression.number("temporal_patch_size", 2) * _pixels(tower) + 2)
    parameters += _linear(width, between) + _linear(merged * hidden, between)
    parameters += 2 * _linear(between, hidden)
    tokens = _MINIMAX_IMAGE_TOKENS
    return Tower(parameters, width, mlp_width, merged, tokens, video_tokens=_MINIMAX_VIDEO_TOKENS)


# By the model_type of the whole model: what counts its tower, and the first vLLM that has it.
_TOWERS: dict[str, tuple[Callable[[Config, Config, int], Tower], tuple[int, int]]] = {
    "llava": (_clip_or_siglip, (0, 0)),
    "llava_next": (_clip_or_siglip, (0, 0)),
    "gemma3": (_clip_or_siglip, (0, 8)),
    "gemma4": (_gemma4, (0, 19)),
    "mistral3": (_pixtral, (0, 8)),
    "llama4": (_llama4, (0, 8)),
    "qwen3_vl": (_qwen3, (0, 11)),
    "qwen3_vl_moe": (_qwen3, (0, 11)),
    "qwen3_5": (_qwen3, (0, 17)),
    "qwen3_5_moe": (_qwen3, (0, 17)),
    "kimi_k25": (_kimi, (0, 15)),
    "minimax_m3_vl": (_minimax, (0, 24)),
}


def _part(whole: Config, key: str, defaults: dict[str, Any] | None = None) -> Config:
    return Config(whole.name, {"model_type": key, **(defaults or {}), **whole.table(key)})


def is_known(whole: Config) -> bool:
    if whole.model_type not in _TOWERS:
        return False
    if _TOWERS[whole.model_type][0] is not _clip_or_siglip:
        return True
    return _part(whole, "vision_config").model_type in ("clip_vision_model", "siglip_vision_model")


def first_vllm(whole: Config) -> tuple[int, int]:
    return _TOWERS[whole.model_type][1] if whole.model_type in _TOWERS else (0, 0)


def tower(whole: Config, hidden: int) -> Tower:
    defaults = _LLAMA4_TOWER if whole.model_type == "llama4" else None
    if not whole.table("vision_config") and not defaults:
        raise InputError(
            f"The config of {whole.name} has no vision_config, which a {whole.model_type!r} "
            "model needs. Download it again."
        )
    count, _ = _TOWERS[whole.model_type]
    return count(whole, _part(whole, "vision_config", defaults), hidden)
