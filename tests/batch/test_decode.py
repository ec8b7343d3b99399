"""Our decoding against `generate` on single prompts, in small models with random weights."""

import copy
import random
from collections import Counter

import pytest
import torch
import transformers

from shardlab.batch.engines.transformers import attention, decode, engine, generate
from shardlab.batch.engines.transformers.sampling import Row, choose
from shardlab.batch.request import Request

END_TOKENS = [3, 4, 5]


class Digits:
    def decode(self, tokens, **_):
        return " ".join(map(str, tokens))


def tiny(family, **overrides):
    settings = {
        "vocab_size": 40,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4 if family.startswith("gpt") else 2,
        "head_dim": 8,
        "intermediate_size": 48,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 3,
        "initializer_range": 0.4,
        "tie_word_embeddings": False,
    }
    if family in ("mistral", "gemma3_text", "phi3", "gemma2"):
        settings["sliding_window"] = 6
    if family == "qwen3_moe":
        settings |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings, **overrides)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def with_our_attention(model):
    model = copy.deepcopy(model)
    model.config._attn_implementation = attention.ATTENTION
    return model


def make_rows(shared=(7, 8, 9), lengths=(1, 2, 2, 5, 9, 30, 31, 70), **options):
    rng = random.Random(1)
    rows = []
    for index, length in enumerate(lengths):
        own_tokens = [rng.randrange(6, 40) for _ in range(length)]
        settings = {"max_tokens": 10 if index % 2 else 6, "temperature": 0, "seed": index}
        request = Request(index, "", settings | options)
        rows.append(Row(request, [*shared, *own_tokens], Digits(), END_TOKENS))
    return rows


def alone(model, row):
    prompt = torch.tensor([row.prompt])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=row.max_new_tokens,
        eos_token_id=END_TOKENS,
    )
    return output[0, len(row.prompt) :].tolist()


@pytest.mark.parametrize("family", sorted(attention.SUITED))
def test_each_suited_family_answers_as_generate_does(family, monkeypatch):
    monkeypatch.setattr(decode, "PREFILL_WIDTH", 16)
    model = tiny(family)
    assert attention.suits(model.config)
    for shared, budget in (((7, 8, 9), 10_000), ((), 90)):
        rows = make_rows(shared)
        assert len(list(decode.decode(with_our_attention(model), rows, budget))) == len(rows)
        assert [row.generated for row in rows] == [alone(model, row) for row in rows]
        assert len({tuple(row.generated) for row in rows}) > 2


def test_a_model_spread_by_accelerate(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path / "model")
    places = dict.fromkeys(
        ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    spread = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "model",
        device_map=places | {"model.layers.1": "disk"},
        offload_folder=tmp_path / "offload",
        attn_implementation=attention.ATTENTION,
    )
    for row in decode.decode(spread, make_rows(), 10_000):
        assert row.generated == alone(model, row)


def test_other_models_go_through_generate():
    changing = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    assert not attention.suits(tiny("llama", rope_parameters=changing).config)
    model = tiny("gemma2")
    rows = make_rows()
    assert not attention.suits(model.config)
    assert len(list(generate.decode(model, rows, 200))) == len(rows)
    assert [row.generated for row in rows] == [alone(model, row) for row in rows]


def test_the_cache_keeps_to_its_budget():
    model = with_our_attention(tiny("llama"))
    held = []

    def count_cached_tokens(module, args, kwargs):
        first_layers = [group.cache[0] for group in kwargs["groups"]]
        held.append(sum(cache[0, :, 0, :, 0].numel() for cache in first_layers))

    model.register_forward_pre_hook(count_cached_tokens, with_kwargs=True)
    list(decode.decode(model, make_rows(lengths=range(5, 60)), 300))
    assert 150 < max(held) <= 300


@pytest.mark.parametrize("loop", [decode.decode, generate.decode])
def test_out_of_memory_shrinks_the_batch_and_fails_only_the_row_that_never_fits(loop):
    plain = tiny("llama")
    notes = []
    model = with_our_attention(plain) if loop is decode.decode else copy.deepcopy(plain)

    def small_gpu(_, inputs):
        if inputs[0].numel() > 50:
            raise torch.OutOfMemoryError("staged")

    model.get_input_embeddings().register_forward_pre_hook(small_gpu)
    rows = make_rows()
    answers = list(engine.Engine(model, loop, 10_000, notes.append).answers(rows))
    assert sorted(answer["row"] for answer in answers) == list(range(8))
    assert [answer["row"] for answer in answers if "error" in answer] == [7]
    assert [row.generated for row in rows[:7]] == [alone(plain, row) for row in rows[:7]]
    assert "Out of memory" in notes[0]


def test_a_seeded_sample_does_not_depend_on_its_neighbours():
    model = tiny("llama")
    together = make_rows(temperature=1.5)
    apart = make_rows(temperature=1.5)
    list(decode.decode(with_our_attention(model), together, 10_000))
    list(generate.decode(model, apart, 1))
    samples = [row.generated for row in apart]
    assert [row.generated for row in together] == samples
    assert samples != [alone(model, row) for row in apart]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.2, 0.5, 0.3]),
        ({"top_k": 2}, [0, 0.625, 0.375]),
        ({"top_p": 0.6}, [0, 0.625, 0.375]),
        ({"temperature": 0.5}, [4 / 38, 25 / 38, 9 / 38]),
    ],
)
def test_sampling_draws_in_proportion(options, shares):
    settings = {"temperature": 1} | options
    rows = make_rows(lengths=[1] * 4000, **settings)
    drawn = Counter(choose(torch.tensor([0.2, 0.5, 0.3]).log().expand(4000, -1), rows))
    assert [drawn[token] / 4000 for token in range(3)] == pytest.approx(shares, abs=0.025)


@pytest.mark.parametrize("loop", [decode.decode, generate.decode])
def test_an_overflow_is_an_error_and_not_an_answer(loop):
    model = with_our_attention(tiny("llama")) if loop is decode.decode else tiny("llama")
    model.lm_head.weight.data[5] = torch.nan
    first, second = loop(model, make_rows(lengths=[1, 2]), 99)
    assert "overflowed" in first.answer()["error"]
    assert "overflowed" in second.answer()["error"]


def test_a_stop_text_ends_the_answer_before_it():
    (row,) = make_rows(lengths=[1], stop=["1 2"])
    for token in (9, 1, 2):
        row.add(token)
    assert (row.answer()["response"], row.finish_reason) == ("9 ", "stop")
