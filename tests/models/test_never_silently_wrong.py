"""What the planner does not understand in a checkpoint is refused, or named in a note."""

import json
import shutil

import pytest
from huggingface_hub import constants

from shardlab import InputError, deploy, memory
from shardlab.cluster import launch
from shardlab.models import built_in

LLAMA = built_in.built_in_config("meta-llama/Llama-3.1-8B-Instruct")
IN_LAYERS = 32 * (2 * 4096 * 4096 + 2 * 1024 * 4096 + 3 * 14336 * 4096)  # its matrices' weights
MLP_MATRIX = 14336 * 4096
TABLE = 128256 * 4096


def write(folder, config, modelopt=None):
    (folder / "config.json").write_text(json.dumps(config))
    if modelopt:
        (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": modelopt}))
    return folder


def write_headers(folder, tensors):
    """A safetensors file without its weights. `tensors` has each name's dtype, shape and bytes."""
    entries = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        for name, (dtype, shape, size) in tensors.items()
    }
    header = json.dumps(entries).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)


def with_stand_in_headers(source, folder):
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    config = json.loads((folder / "config.json").read_text())
    layers = config.get("text_config", config)["num_hidden_layers"]
    names = [f"model.layers.{index}.mlp.down_proj.weight" for index in range(layers)]
    write_headers(folder, dict.fromkeys(names, ("BF16", [64, 64], 8192)))
    return folder


def weight_bytes(folder):
    return memory.plan(folder, "B200", tp=1).weights_gib * 2**30


def test_no_published_config_of_a_known_family_gets_a_false_alarm(
    published_configs, recent_configs
):
    for folder in [*published_configs.glob("*--*"), *recent_configs.glob("*--*")]:
        assert "not understand" not in str(memory.plan(folder, "H200")), folder


@pytest.mark.parametrize(
    ("field", "value", "direction"),
    [
        ("num_local_experts", 8, "more memory"),
        ("cross_attention_layers", [3], "more memory"),
        ("next_months_idea", {"size": 4}, "more memory"),
        ("kv_lora_rank", 512, "more memory"),
        ("num_kv_shared_layers", 8, "less memory"),
        ("compress_ratios", [4] * 32, "less memory"),
    ],
)
def test_every_command_names_a_field_that_was_left_out(field, value, direction, tmp_path):
    write(tmp_path, LLAMA | {field: value})
    for notes in (
        memory.plan(tmp_path, "H100").notes,
        launch.prepare(tmp_path, gpu="H100").notes,
        deploy.manifest(tmp_path, "lws", gpu="H100").warnings,
    ):
        (note,) = [note for note in notes if field in note]
        assert direction in note


def test_a_field_that_is_switched_off_is_not_named(tmp_path):
    write(tmp_path, LLAMA | {"next_months_idea": None, "use_next_idea": False, "idea_size": 0})
    assert memory.plan(tmp_path, "H100").notes == ()


@pytest.mark.parametrize("kind", ["linear_attention", "compressed_attention", "moe"])
def test_a_kind_of_layer_that_the_family_lacks_is_refused(kind, tmp_path):
    write(tmp_path, LLAMA | {"layer_types": ["full_attention", kind] * 16})
    with pytest.raises(InputError, match="cannot count"):
        memory.describe(tmp_path)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("deepseek-ai--DeepSeek-V4-Flash", "compress_ratios"),
        ("MiniMaxAI--MiniMax-M3", "sparse_attention_config"),
    ],
)
def test_an_unknown_cache_is_refused_even_with_headers(name, field, recent_configs, tmp_path):
    with_stand_in_headers(recent_configs / name, tmp_path)
    write(tmp_path, json.loads((tmp_path / "config.json").read_text()) | {"model_type": "next"})
    with pytest.raises(InputError, match=field):
        memory.describe(tmp_path)


@pytest.mark.parametrize("name", ["nvidia--Gemma-4-31B-IT-NVFP4", "zai-org--GLM-5.2-FP8"])
def test_headers_do_not_change_the_cache(name, recent_configs, tmp_path):
    alone = memory.plan(recent_configs / name, "B200", tp=4)
    with_files = memory.plan(with_stand_in_headers(recent_configs / name, tmp_path), "B200", tp=4)
    assert with_files.request_gib_per_gpu == alone.request_gib_per_gpu


@pytest.mark.parametrize("stacked", [False, True])
def test_experts_in_the_files_of_an_unknown_family_are_spread_too(stacked, tmp_path):
    sizes = {"model_type": "new_moe", "num_hidden_layers": 1}
    write(tmp_path, LLAMA | sizes | {"num_experts": 4, "num_experts_per_tok": 1})
    tensors = {"model.layers.0.self_attn.o_proj.weight": ("BF16", [2**15, 2**14], 2**30)}
    if stacked:
        tensors["model.layers.0.mlp.experts.down_proj"] = ("BF16", [4, 2**15, 2**14], 2**32)
    else:
        for expert in range(4):
            name = f"model.layers.0.mlp.experts.{expert}.down_proj.weight"
            tensors[name] = ("BF16", [2**15, 2**14], 2**30)
    write_headers(tmp_path, tensors)
    one, four = (memory.plan(tmp_path, "H100", tp=1, replicas=count) for count in (1, 4))
    assert one.weights_gib_per_gpu - four.weights_gib_per_gpu == 3
    assert one.parameters - one.active_parameters == 3 * 2**29


@pytest.mark.parametrize(
    ("settings", "saved_bytes"),
    [
        ({"quant_algo": "FP8", "exclude_modules": ["lm_head"]}, IN_LAYERS),
        ({"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}, IN_LAYERS * (2 - 4.5 / 8)),
        (
            {"quant_algo": "FP8", "exclude_modules": ["*.self_attn*", "model.layers.1.*"]},
            31 * 3 * MLP_MATRIX,
        ),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "model.layers.1.mlp.up_proj": {"quant_algo": "FP8"},
                    "lm_head": {"quant_algo": "W4A16_NVFP4"},
                },
            },
            MLP_MATRIX + TABLE * (2 - 4.5 / 8),
        ),
    ],
)
def test_modelopts_own_file_gives_the_format(settings, saved_bytes, tmp_path):
    plain = weight_bytes(write(tmp_path, LLAMA))
    assert plain - weight_bytes(write(tmp_path, LLAMA, settings)) == saved_bytes


def test_modelopts_file_is_read_from_a_cache_and_may_ask_for_an_fp8_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "models--a--b/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (tmp_path / "models--a--b/refs").mkdir()
    (tmp_path / "models--a--b/refs/main").write_text(snapshot.name)
    plain = memory.plan(write(snapshot, LLAMA), "H100")
    write(snapshot, LLAMA, {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"})
    plan = memory.plan("a/b", "H100")
    assert (plan.precision, plan.request_gib_per_gpu) == ("fp8", plain.request_gib_per_gpu / 2)
    assert "real weights may be larger" in str(plan)  # it names no excluded modules


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_algo": "W2A2"}, "cannot count the 'W2A2'"),
        ({"quant_algo": "MIXED_PRECISION"}, "incomplete"),
        ({"quant_algo": "NVFP4", "group_size": "16"}, "malformed"),
        ({"quant_algo": "FP8", "exclude_modules": 3}, "incomplete"),
        ("FP8", "malformed"),
    ],
)
def test_a_modelopt_file_that_cannot_be_counted_is_refused(settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        memory.plan(write(tmp_path, LLAMA, settings), "H100")


@pytest.mark.parametrize(
    ("quantization", "name", "dtype", "bits"),
    [
        ({"quant_method": "fp8"}, "weight", "F8_E4M3", 8),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, "qweight", "I32", 4),
        ({"quant_method": "gptq", "bits": 8, "group_size": 128}, "qweight", "I32", 8),
        ({"quant_method": "mxfp4"}, "blocks", "U8", 4),
    ],
)
def test_quantizing_an_unknown_family_keeps_its_parameters(
    quantization, name, dtype, bits, tmp_path
):
    config = LLAMA | {"model_type": "new_model", "num_hidden_layers": 1}
    matrix = "model.layers.0.mlp.down_proj"
    write_headers(write(tmp_path, config), {f"{matrix}.weight": ("BF16", [2**15, 2**14], 2**30)})
    in_16_bits = memory.plan(tmp_path, "H100", tp=1)

    write(tmp_path, config | {"quantization_config": quantization})
    write_headers(tmp_path, {f"{matrix}.{name}": (dtype, [2**15, 2**10], 2**29 * bits // 8)})
    quantized = memory.plan(tmp_path, "H100", tp=1)
    assert quantized.parameters == in_16_bits.parameters
    assert in_16_bits.weights_gib - quantized.weights_gib == pytest.approx(1 - bits / 16)
