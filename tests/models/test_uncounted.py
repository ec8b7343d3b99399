"""A model whose cache is not counted still says how large it is."""

import json

import numpy
import pytest
from safetensors.numpy import save_file

from shardlab import memory
from shardlab.models.uncounted import CacheNotCounted

SIZES = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "vocab_size": 512}
SIZES["max_position_embeddings"] = 64


def refusal(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CacheNotCounted) as caught:
        memory.describe(folder)
    assert str(caught.value).startswith(caught.value.reason)
    return caught.value


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"model_type": "new", "compress_ratios": [4, 4]}, "compress_ratios"),
        ({"model_type": "new", "architectures": ["NewModel"]}, "decoder-only"),
        ({"model_type": "llama", "layer_types": ["new", "new"]}, "of type 'new'"),
    ],
)
def test_the_refusal_has_the_stored_size(fields, reason, tmp_path):
    tensors = {"a": numpy.zeros(100, "float16"), "b": numpy.zeros(30, "uint8")}
    save_file(tensors, tmp_path / "model.safetensors")
    error = refusal(tmp_path, SIZES | fields)
    assert (error.weight_bytes, error.heads) == (230, 4)
    assert reason in error.reason


def test_what_cannot_be_read_is_none(tmp_path):
    assert refusal(tmp_path, SIZES | {"model_type": "new"}).weight_bytes is None
    error = refusal(tmp_path, {"model_type": "new", "num_attention_heads": [4, 8]})
    assert error.heads is None
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    odd_layer = SIZES | {"model_type": "llama", "layer_types": ["new"]}
    assert refusal(tmp_path, odd_layer).weight_bytes is None
