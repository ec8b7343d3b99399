"""The checks of lesson 01: Will it fit?"""

import functools
import math
from numbers import Real
from typing import Any

from shardlab import models
from shardlab.exercises.answers import call
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.verdicts import NotYet
from shardlab.models import built_in
from shardlab.plumbing.units import GIB


def _conversations(budget: float, weights: float, overhead: float, each: float) -> int:
    cache = budget - weights - overhead
    return max(0, int(cache // each))


def _conversations_not_rounded(
    budget: float, weights: float, overhead: float, each: float
) -> float:
    cache = budget - weights - overhead
    return max(0, cache / each)


EXERCISES = {
    "kv-bytes": Exercise(
        right=2 * 64 * 8 * 128 * 2,
        praise="256 KiB for each token, so a 32,768-token conversation takes 8 GiB.",
        mistakes=[
            (
                2 * 64 * 64 * 128 * 2,
                "Eight times too large. Not all 64 heads store something; only the KV heads do.",
            ),
            (
                64 * 8 * 128 * 2,
                "Half the size. There is a key and a value, and each number takes two bytes.",
            ),
            (
                2 * 64 * 8 * 80 * 2,
                "5120 / 64 gives 80, but this model sets its own head_dim. Use that.",
            ),
            (256, "Right in KiB. The question asks for bytes."),
            (2 * 8 * 128 * 2, "That is one layer. Every layer keeps its own keys and values."),
        ],
        hint="Start with one KV head in one layer: how many bytes does it keep for one token?",
    ),
    "conversations": Exercise(
        right=_conversations,
        praise="Everyone shares the weights and the overhead; what is left goes to conversations.",
        mistakes=[
            (
                lambda budget, weights, overhead, each: int((budget - weights - overhead) // each),
                "When the weights alone do not fit, yours goes below zero.",
            ),
            (
                lambda budget, weights, overhead, each: int((budget - weights - overhead) / each),
                "When the weights alone do not fit, yours goes below zero.",
            ),
            (
                lambda budget, weights, overhead, each: max(0, int((budget - weights) // each)),
                "The overhead needs memory too.",
            ),
            (
                _conversations_not_rounded,
                "Part of a conversation is no use. Round down.",
            ),
            (
                lambda budget, weights, overhead, each: (budget - weights - overhead) / each,
                "Round down to whole conversations, and never go below zero.",
            ),
        ],
        hint=(
            "Subtract the weights and the overhead. "
            "Then count how many conversations fit in the rest."
        ),
        cases=[(72, 15, 2, 1.125), (20, 15, 1, 1.5), (20, 61, 2, 2)],
    ),
}


# The lab: size a model from its config. The truth comes from transformers' own models.

LAB = "size-a-model"
USERS = 3
CONTEXT = 5000
_TOLERANCE = 0.005  # the lesson's sum leaves out the small vectors in each layer
# Each model after the first differs in one way, and has the question for a sum that misses it.
_MODELS = {
    "meta-llama/Llama-3.1-70B-Instruct": (
        "Do you count seven matrices for each layer, and the two tables once each?"
    ),
    "meta-llama/Llama-3.2-1B-Instruct": "It has tie_word_embeddings. How many tables are there?",
    "Qwen/Qwen3-32B": "This model sets its own head_dim. Is that hidden_size divided by the heads?",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "Does your sum use this config's own numbers?",
}
_FACTORS = {
    GIB: "Those are bytes. How many bytes are in a GiB?",
    GIB / 1e9: "That is in GB. How many bytes are in a GiB?",
    0.5: "Does each number take two bytes?",
    2: "How many bytes are 16 bits?",
    8: "How many bytes are 16 bits?",
    1024: "That is in MiB. How many bytes are in a GiB?",
}


@functools.cache
def _parameters(name: str) -> int:
    import torch
    import transformers

    with torch.device("meta"):
        return int(transformers.AutoModelForCausalLM.from_config(_config(name)).num_parameters())


def _config(name: str) -> Any:
    import transformers

    settings = built_in.built_in_config(name)
    return transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)


def _question(ratio: float, factors: dict[float, str], otherwise: str) -> str:
    for factor, question in factors.items():
        if math.isclose(ratio, factor, rel_tol=_TOLERANCE):
            return question
    return otherwise


def _cache_factors(config: Any) -> dict[float, str]:
    return _FACTORS | {
        0.5: "Do you count a key and a value, of two bytes each?",
        config.num_attention_heads / config.num_key_value_heads: (
            "Which heads store anything, and how many bytes does a number take?"
        ),
        1 / USERS: "That is one user's cache. Do the users share theirs?",
        1 / CONTEXT: "That is one token for each user. How many does each user have?",
        1 / config.num_hidden_layers: "That is one layer. Which layers keep keys and values?",
    }


def _sizes(function: object, name: str) -> tuple[float, float]:
    question = "Which fields does a config have? Try print(config)."
    result = call(function, _config(name), USERS, CONTEXT, about_names=question)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not all(isinstance(part, Real) for part in result):
        raise NotYet(
            f"Your function returned {result!r:.80}. Which two numbers does the lab ask for?"
        )
    return float(result[0]), float(result[1])


def judge_lab(answer: object) -> str:
    for name, about_weights in _MODELS.items():
        weights_gib, cache_gib = _sizes(answer, name)
        short_name = name.split("/")[1]
        ratio = weights_gib / (2 * _parameters(name) / GIB)
        if not math.isclose(ratio, 1, rel_tol=_TOLERANCE):
            raise NotYet(
                f"For {short_name}, your weights are {weights_gib:,.4g} GiB, which is "
                f"{ratio:.3g} times the true size. "
                f"{_question(ratio, _FACTORS, about_weights)}"
            )
        ratio = cache_gib / (models.describe(name).kv_bytes_per_token() * USERS * CONTEXT / GIB)
        if not math.isclose(ratio, 1, rel_tol=_TOLERANCE):
            otherwise = "What does one KV head of one layer keep for one token, and how long is it?"
            question = _question(ratio, _cache_factors(_config(name)), otherwise)
            raise NotYet(
                f"For {short_name} and {USERS} users of {CONTEXT:,} tokens, your cache is "
                f"{cache_gib:,.4g} GiB, which is {ratio:.3g} times the true size. {question}"
            )
    names = ", ".join(name.split("/")[1] for name in _MODELS)
    return f"Your function sizes these models within 0.5%: {names}."
