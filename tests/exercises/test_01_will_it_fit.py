"""The checks of lesson 01."""

import math

import numpy as np
import pytest


def cache_bytes(layers=64, heads=8, head_dim=128, vectors=("key", "value")):
    """For one token of Qwen3-32B, by making the arrays."""
    return sum(np.zeros((layers, heads, head_dim), np.float16).nbytes for _ in vectors)


def test_kv_bytes(tries):
    exercise = tries("kv-bytes")
    exercise.right(cache_bytes(), "256 KiB")
    exercise.wrong(cache_bytes(heads=64), "only the KV heads")
    exercise.wrong(cache_bytes(vectors=["key"]), "a key and a value")
    exercise.wrong(cache_bytes(head_dim=5120 // 64), "its own head_dim")
    exercise.wrong(cache_bytes(layers=1), "That is one layer")
    exercise.wrong(cache_bytes() / 1024, "in KiB")
    exercise.wrong(cache_bytes() + 1, "one KV head in one layer")


def one_by_one(budget, weights, overhead, each):
    admitted = 0
    while weights + overhead + (admitted + 1) * each <= budget:
        admitted += 1
    return admitted


def divided(finish):
    """A learner's function that divides the room rightly, and then applies `finish`."""
    return lambda budget, weights, overhead, each: finish((budget - weights - overhead) / each)


def test_conversations(tries):
    exercise = tries("conversations")
    exercise.right(one_by_one)
    exercise.wrong(divided(math.floor), "yours goes below zero")
    exercise.wrong(divided(int), "yours goes below zero")
    exercise.wrong(divided(lambda count: max(count, 0)), "Part of a conversation")
    exercise.wrong(divided(float), "whole conversations, and never go below zero")
    exercise.wrong(divided(lambda count: max(round(count), 0)), "it gave 49")
    exercise.wrong(
        lambda budget, weights, overhead, each: one_by_one(budget, weights, 0, each),
        "overhead needs memory",
    )


# The lab.


def sizer(tied=True, own_head_dim=True, cached="num_key_value_heads", unit=2**30, per_user=True):
    def size(config, users, context):
        hidden, heads = config.hidden_size, config.num_attention_heads
        head_dim = config.head_dim if own_head_dim else hidden // heads
        layer = 2 * hidden * head_dim * (heads + config.num_key_value_heads)
        layer += 3 * hidden * config.intermediate_size
        tables = 1 if tied and config.tie_word_embeddings else 2
        parameters = config.num_hidden_layers * layer + tables * config.vocab_size * hidden
        per_token = 4 * config.num_hidden_layers * getattr(config, cached) * head_dim
        return 2 * parameters / unit, per_token * context * (users if per_user else 1) / unit

    return size


def by_building_it(config, users, context):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    cached = sum(2 * layer.self_attn.k_proj.out_features for layer in model.model.layers)
    return [model.num_parameters() / 2**29, cached * users * context / 2**29]


@pytest.fixture
def lab(tries):
    return tries("size-a-model")


@pytest.mark.slow
def test_a_sum_and_a_built_model_are_both_right(lab):
    lab.right(sizer())
    lab.right(by_building_it)
    lab.not_tried(lambda config, users, context: ...)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (sizer(tied=False), "tie_word_embeddings"),
        (sizer(own_head_dim=False), "own head_dim"),
        (sizer(cached="num_attention_heads"), "Which heads store"),
        (sizer(unit=1e9), "in GB"),
        (sizer(unit=1), "Those are bytes"),
        (sizer(unit=2**27), "8 times the true size. How many bytes are 16 bits"),
        (sizer(unit=2**20), "in MiB"),
        (sizer(unit=2**30 / 3.4), "3.4 times the true size.*once each"),
        (lambda config, users, context: users / 0, "line `.*users / 0.*What does that message"),
        (sizer(per_user=False), "one user's cache"),
        (lambda config, users, context: config.layers, "AttributeError"),
        (lambda config, users, context: 131.4, "two numbers"),
        (lambda config, users, context: None, "`return` missing"),
        ((131.4, 4.6), "the function itself"),
    ],
)
def test_usual_mistakes(answer, words, lab):
    lab.wrong(answer, words)
