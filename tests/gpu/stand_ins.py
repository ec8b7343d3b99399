"""Models with random weights that need no download."""

import torch
import transformers

from shardlab import hub
from shardlab.models import built_in
from shardlab_dev.stand_in_tokenizer import CHAT_TEMPLATE, tokenizer

IMAGE = "<image>"
# Lesson 02 reads layer 10, and lesson 04 draws tokens below 1000.
TINY_TEXT_MODEL = {
    "num_hidden_layers": 12,
    "hidden_size": 64,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 1024,
}
TINY_VISION_ENCODER = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 1,
}
TILE_PIXELS = 512
TOKENS_PER_TILE = 64


def model(family, dtype="float32", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()


def save_chat_model(folder, config):
    """`config` is like those in the package's catalogue."""
    settings = config | {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    model(settings.pop("model_type"), **settings).save_pretrained(folder)
    tokenizer(config["vocab_size"]).save_pretrained(folder)


def _save_vision_model(folder):
    """SmolVLM's architecture and tiles, with very few weights."""
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(
            size={"longest_edge": 4 * TILE_PIXELS}, max_image_size={"longest_edge": TILE_PIXELS}
        ),
        tokenizer(TINY_TEXT_MODEL["vocab_size"]),
        image_seq_len=TOKENS_PER_TILE,
        chat_template=CHAT_TEMPLATE,
    )
    text_config = TINY_TEXT_MODEL | {"vocab_size": len(processor.tokenizer), "pad_token_id": 0}
    config = transformers.Idefics3Config(
        vision_config=TINY_VISION_ENCODER | {"image_size": TILE_PIXELS, "patch_size": 16},
        text_config=text_config | {"model_type": "llama"},
        image_token_id=processor.tokenizer.convert_tokens_to_ids(IMAGE),
        pad_token_id=0,
        scale_factor=4,
    )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def _snapshot(cache, hub_id):
    """A new folder that the Hub's library takes for the cached copy of `hub_id`."""
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    folder = repository / "snapshots" / ("0" * 40)
    folder.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(folder.name)
    return folder


def fill_cache(cache, full_size):
    """With `full_size`, the text models have the real shapes, and so the real speed and memory."""
    for hub_id in (hub.SMALL_MODEL, hub.GPU_MODEL):
        config = built_in.CONFIGS[hub_id]
        save_chat_model(_snapshot(cache, hub_id), config if full_size else config | TINY_TEXT_MODEL)
    _save_vision_model(_snapshot(cache, hub.VISION_MODEL))
