"""A tokenizer of any size that needs no download, for models with random weights."""

from typing import Any

import tokenizers
import transformers

END = "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text or '<image>' }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokenizer(vocabulary_size: int) -> Any:
    """One token for each byte and for each small letter pair, as far as the vocabulary goes.

    Numbers fill the rest, so that every token that a random model chooses has a text.
    """
    letters = "Ġabcdefghijklmnopqrstuvwxyz"  # the first is the byte-level form of a space
    merges = [(first, second) for first in letters for second in letters[1:]]
    tokens = [END, "<|im_start|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokens += ["".join(pair) for pair in merges]
    tokens += [f"Ġ{number}" for number in range(vocabulary_size - len(tokens))]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|im_start|>",
        eos_token=END,
        pad_token=END,
        chat_template=CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )
