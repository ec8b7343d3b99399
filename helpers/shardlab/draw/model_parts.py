"""A diagram of a transformer's parts."""

from typing import Any

from IPython.display import Image

from shardlab.draw.canvas import GREY, canvas, finish
from shardlab.draw.sheet import LIGHT_GREEN, LIGHT_GREY, LIGHT_ORANGE, Sheet


def transformer(config: Any) -> Image:
    """The way of a token through a model, with the sizes of the model's parts.

    Args:
        config: The model's config, from transformers' `AutoConfig` or `model.config`.
    """
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    table = f"vocab_size × hidden_size\n{config.vocab_size:,} × {config.hidden_size:,}"
    attention = (
        "ATTENTION: looks at earlier tokens\n"
        f"num_attention_heads {config.num_attention_heads}\n"
        f"num_key_value_heads {config.num_key_value_heads}\n"
        f"head_dim {head_dim}\n"
        "matrices: query, key, value, output"
    )
    feed_forward = (
        "FEED-FORWARD: works on each token alone\n"
        f"intermediate_size {config.intermediate_size:,}\n"
        "matrices: gate, up, down"
    )
    layers = f"ONE LAYER, repeated num_hidden_layers = {config.num_hidden_layers} times"
    vector = f"a vector of hidden_size = {config.hidden_size:,} numbers"
    with canvas(4.6) as figure:
        sheet = Sheet(figure, 51)
        sheet.box(0, 2, 16, 6, "a token", LIGHT_GREY)
        sheet.arrow((16, 5), (22, 5))
        sheet.box(22, 0, 30, 10, f"EMBEDDING TABLE\n{table}", LIGHT_ORANGE)
        sheet.box(2, 15, 96, 21.5, fill="white")
        sheet.arrow((25, 10), (25, 19.5))
        sheet.text(45, 12.5, vector, GREY)
        sheet.text(68, 17.2, layers, bold=True)
        sheet.box(5, 19.5, 40, 15, attention)
        sheet.arrow((45, 27), (51, 27))
        sheet.box(51, 19.5, 44, 15, feed_forward, LIGHT_GREEN)
        sheet.arrow((58, 34.5), (58, 41))
        sheet.box(43, 41, 30, 10, f"OUTPUT HEAD\n{table}", LIGHT_ORANGE)
        sheet.arrow((73, 46), (79, 46))
        sheet.box(79, 42, 21, 8, "a score for each\npossible next token", LIGHT_GREY)
        alt = (
            f"A token goes through the embedding table, then through {config.num_hidden_layers} "
            "layers of attention and feed-forward, and then through the output head"
        )
        return finish(
            figure, "The parts of a model, and their fields in the config", "illustration", alt
        )
