"""Planning from the headers of real checkpoints, saved here by transformers."""

import json

import pytest

from shardlab import InputError, memory

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 4,
    "vocab_size": 512,
    "pad_token_id": 0,
}
MORE = {"intermediate_size": 256, "num_key_value_heads": 2}


def save(folder, family, **fields):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family, **SIZES, **fields, bos_token_id=1, eos_token_id=2)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="300KB")
    return model


@pytest.mark.parametrize(
    ("family", "fields"),
    [("olmo2", MORE), ("cohere", MORE), ("gpt2", {}), ("gpt_neox", {"intermediate_size": 256})],
)
def test_an_unknown_family_is_counted_from_its_files_and_says_so(family, fields, tmp_path):
    import torch

    model = save(tmp_path, family, **fields)
    cache = model(torch.zeros(1, 1, dtype=torch.long), use_cache=True).past_key_values
    cache_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    shape = memory.describe(tmp_path)
    plan = memory.plan(tmp_path, "L4")
    assert shape.parameters == model.num_parameters()
    assert shape.kv_bytes_per_token() == cache_bytes
    assert plan.weights_gib * 2**30 == pytest.approx(2 * model.num_parameters())
    assert "does not know" in plan.notes[0]


def test_a_quantized_checkpoint_weighs_what_its_files_hold(tmp_path):
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    save(tmp_path / "plain", "llama", **MORE)
    nf4 = BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["lm_head", "down_proj"])
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=nf4)
    model.save_pretrained(tmp_path)
    stored = sum(tensor.nbytes for tensor in load_file(tmp_path / "model.safetensors").values())
    plan = memory.plan(tmp_path, "L4", engine="transformers")
    assert plan.weights_gib * 2**30 == pytest.approx(stored)


def test_half_a_download_is_not_taken_for_the_model(tmp_path):
    save(tmp_path, "olmo2", **MORE)
    shard = sorted(tmp_path.glob("*.safetensors"))[-1]
    shard.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="LFS pointer"):
        memory.describe(tmp_path)
    shard.unlink()
    with pytest.raises(InputError, match="from a config alone"):
        memory.describe(tmp_path)


def with_length(header):
    return len(header).to_bytes(8, "little") + header


DAMAGED = {
    "empty": b"",
    "cut short": with_length(b'{"a": {"dtype": "F16"}}')[:-5],
    "no JSON": with_length(b"\xff{"),
    "no object": with_length(b"[1]"),
    "no entry": with_length(b'{"a": 1}'),
    "no offsets": with_length(b'{"a": {"dtype": "F16", "shape": [1]}}'),
    "one offset": with_length(b'{"a": {"dtype": "F16", "shape": [1], "data_offsets": [0]}}'),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named(damage, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | {"model_type": "new"}))
    (tmp_path / "model.safetensors").write_bytes(DAMAGED[damage])
    with pytest.raises(InputError, match=r"model\.safetensors is not.*Download"):
        memory.describe(tmp_path)


@pytest.mark.parametrize(
    "fields", [{"layer_types": ["chunked_attention", "full_attention"]}, {"mamba_d_state": 16}]
)
def test_unknown_kinds_of_cache_are_refused_even_with_files(fields, tmp_path):
    save(tmp_path, "olmo2", **MORE)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))
    with pytest.raises(InputError, match="ordinary KV cache"):
        memory.describe(tmp_path)


def test_only_the_attention_layers_of_a_hybrid_keep_a_cache(tmp_path):
    model = save(tmp_path, "lfm2", **MORE, layer_types=["conv", "full_attention"])
    shape = memory.describe(tmp_path)
    assert shape.parameters == model.num_parameters()
    assert shape.kv_bytes_per_token() == 2 * 2 * 32 * 2  # key and value, heads, head_dim, bytes
    assert "fewer requests fit than planned" in memory.plan(tmp_path, "L4", pp=2).notes[-1]
