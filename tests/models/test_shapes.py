"""Each family's counts, against transformers' own models and the makers' published sizes."""

import copy
import csv
import json

import pytest

from shardlab import InputError, memory
from shardlab.models import built_in, families

SMALL = {
    "num_hidden_layers": 6,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 512,
    "pad_token_id": 0,
}
# Families and variants of which we have no published config. transformers fills in the rest.
WITHOUT_A_CONFIG = [
    ("granite", SMALL),
    ("granitemoe", SMALL),
    ("granitemoeshared", SMALL | {"shared_intermediate_size": 128}),
    ("granitemoehybrid", SMALL | {"layer_types": ["mamba", "attention"] * 3, "mamba_n_heads": 8}),
    ("glm4_moe_lite", {}),
    ("ministral3", {}),
    ("smollm3", {}),
    ("gemma", SMALL),
    ("gemma4_text", {"num_kv_shared_layers": 10, "use_double_wide_mlp": True}),
    ("gemma4", {"text_config": {}, "vision_config": {}, "audio_config": {}}),
    ("nemotron_h", {"layers_block_type": ["mamba", "mlp", "attention", "moe"]}),
    ("llama4_text", SMALL | {"interleave_moe_layer_step": 2}),
    ("qwen3_vl_moe", {}),
]
APERTUS_ACTIVATIONS = 160  # two numbers in each layer's activation function, which we leave out


def in_transformers(values):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    values = {k: v for k, v in values.items() if k not in ("quantization_config", "auto_map")}
    builder = AutoModelForImageTextToText if "vision_config" in values else AutoModelForCausalLM
    with torch.device("meta"):
        return builder.from_config(AutoConfig.for_model(**values)).num_parameters()


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.fixture
def describe(tmp_path):
    """The shape for a config's values."""

    def described(values):
        (tmp_path / "config.json").write_text(json.dumps(values))
        return memory.describe(tmp_path)

    return described


def known_folders(recent_configs):
    return [path.parent for path in sorted(recent_configs.glob("*/config.json"))]


def counts(shape, values):
    """Our count of the parameters, and that of the model which transformers builds."""
    values = copy.deepcopy(values)
    ours = shape.parameters
    text = values.get("text_config", values)
    if values["model_type"] == "kimi_k2":  # its repository runs DeepSeek's code
        values["model_type"] = "deepseek_v3"
    if values["model_type"] == "minimax_m3":  # this copy has only the language model
        values["model_type"] = "minimax_m3_vl_text"
    if values["model_type"] == "mistral3":  # the checkpoint has a head, as its 24.0B show
        values["tie_word_embeddings"] = False
    if values["model_type"] == "llama4":  # these configs do not describe the vision tower
        values = text
        ours -= shape.tower.parameters
    return ours, in_transformers(values)


@pytest.mark.parametrize("name", memory.MODELS)
def test_a_built_in_count_equals_that_of_transformers(name):
    ours, theirs = counts(memory.describe(name), built_in.built_in_config(name))
    assert ours == pytest.approx(theirs, abs=APERTUS_ACTIVATIONS)


def test_parameter_counts_equal_those_of_transformers(published_configs):
    folders = [path.parent for path in sorted(published_configs.glob("*/config.json"))]
    assert len(folders) > 30
    for folder in folders:
        ours = memory.describe(folder).parameters
        if config_in(folder)["model_type"] == "qwen":  # transformers lacks it; 7.72B is published
            assert ours == pytest.approx(7.72e9, rel=1e-3)
        else:
            assert ours == in_transformers(config_in(folder)), folder


def test_recent_counts_equal_those_of_transformers(recent_configs):
    folders = known_folders(recent_configs)
    assert len(folders) == 29
    for folder in folders:
        ours, theirs = counts(memory.describe(folder), config_in(folder))
        assert ours == pytest.approx(theirs, abs=APERTUS_ACTIVATIONS), folder.name


@pytest.mark.parametrize(("family", "sizes"), WITHOUT_A_CONFIG)
def test_a_config_as_transformers_saves_it(family, sizes, describe):
    from transformers import AutoConfig

    saved = AutoConfig.for_model(family, **sizes).to_diff_dict()
    shape = describe(saved)
    assert shape.parameters == pytest.approx(in_transformers(saved), rel=1e-4)
    assert shape.assumptions == ()


def test_every_family_is_compared_with_transformers(published_configs, recent_configs):
    folders = [*known_folders(recent_configs), *published_configs.glob("*--*")]
    compared = {memory.describe(folder).family for folder in folders}
    compared |= {family for family, _ in WITHOUT_A_CONFIG} | {"qwen3_vl_moe_text"}
    assert set(families.FAMILIES) - compared == set()


def test_recent_counts_are_near_the_published_sizes(recent_configs):
    with (recent_configs / "SOURCES.tsv").open() as file:
        published = {
            row["model"]: row["published_parameters"]
            for row in csv.DictReader(file, delimiter="\t")
        }
    for folder in known_folders(recent_configs):
        size = published[folder.name] or {"MiniMaxAI--MiniMax-M3": "427B"}[folder.name]
        parameters = float(size[:-1]) * {"B": 1e9, "T": 1e12}[size[-1]]
        assert memory.describe(folder).parameters == pytest.approx(parameters, rel=0.03), folder


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("DeepSeek-R1", 37),
        ("Kimi-K2", 32),
        ("Qwen3-235B-A22B", 22),
        ("Llama-4-Scout-17B-16E", 17),
        ("Mixtral-8x7B", 12.9),
        ("gemma-4-26B-A4B", 3.8),
    ],
)
def test_active_parameters_are_those_that_the_makers_publish(name, billions):
    assert memory.plan(name, "H200").active_parameters == pytest.approx(billions * 1e9, rel=0.03)


def test_all_parameters_of_a_dense_model_are_active():
    plan = memory.plan("Qwen3.5-27B", "H200")
    assert plan.active_parameters == plan.parameters == 27_356_728_560


def test_the_built_in_models_agree_with_the_published_configs(published_configs, recent_configs):
    renamed = {
        "meta-llama/Llama-3.1-405B-Instruct-FP8": "meta-llama/Llama-3.1-405B-FP8",
        "google/gemma-4-26B-A4B-it": "google/gemma-4-26B-A4B",
    }
    compared = 0
    for name in memory.MODELS:
        folder_name = renamed.get(name, name).replace("/", "--")
        for folder in (published_configs / folder_name, recent_configs / folder_name):
            if not folder.exists():
                continue
            ours, theirs = (memory.plan(model, "H200", gpus=8) for model in (name, folder))
            for field in ("parameters", "weights_gib", "kv_tokens", "max_model_len", "flags"):
                assert getattr(ours, field) == getattr(theirs, field), (name, field)
            compared += 1
    assert compared >= 28


@pytest.mark.parametrize(
    ("name", "quantized"),
    [
        ("gemma-4-31B", "nvidia--Gemma-4-31B-IT-NVFP4"),
        ("Nemotron-3-Super-120B-A12B", "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8"),
    ],
)
def test_a_built_in_model_has_the_layers_of_its_quantized_form(name, quantized, recent_configs):
    ours = memory.describe(name)
    theirs = memory.describe(recent_configs / quantized)
    assert (ours.parameters, ours.stack) == (theirs.parameters, theirs.stack)


def test_the_cache_of_one_token_by_hand():
    def per_token(name):
        return memory.describe(name).kv_bytes_per_token()

    assert per_token("DeepSeek-R1") == 61 * (512 + 64) * 2
    assert per_token("DeepSeek-V3.2") == 61 * ((512 + 64) * 2 + 132)
    assert per_token("GLM-5.2-FP8") == 78 * (512 + 64) * 2 + 21 * 132
    assert per_token("Qwen3.5-27B") == 16 * 2 * 4 * 256 * 2
    assert per_token("gemma-4-31B") == (50 * 16 * 256 + 10 * 4 * 512) * 2 * 2


def test_a_hybrids_state_is_what_transformers_keeps(describe):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model("qwen3_5_text", **SMALL, head_dim=32)
    model = AutoModelForCausalLM.from_config(config)
    kept = model(torch.zeros(1, 5, dtype=torch.long), use_cache=True).past_key_values.layers[0]
    state = describe(config.to_dict()).stack[0].cache
    # transformers keeps one more input for the convolution than vLLM does.
    with_that_input = state._replace(conv_tokens=state.conv_tokens + 1)
    tensors = [*kept.conv_states.values(), *kept.recurrent_states.values()]
    assert with_that_input.state_bytes(4) == sum(tensor.nbytes for tensor in tensors)


def test_a_run_without_images_loads_no_vision_tower(tmp_path):
    """akamaslabs' log of vLLM 0.29 with this flag: 24.72 GiB of weights."""
    site = tmp_path / "site.toml"
    site.write_text('gpu = "L40S"\nvllm_flags = ["--language-model-only"]\n')
    options = {"quantization": "fp8", "tp": 1, "max_model_len": 4096}
    text_only = memory.plan("gemma-4-26B-A4B", site=str(site), **options)
    assert text_only.weights_gib_per_gpu == pytest.approx(24.72, rel=0.01)
    assert "images" not in text_only.overhead_parts_gib
    whole = memory.plan("gemma-4-26B-A4B", "L40S", **options)
    assert whole.weights_gib_per_gpu > text_only.weights_gib_per_gpu + 1
    assert whole.overhead_parts_gib["images"] > 0


def test_sparse_attention_reserves_its_buffer_with_the_weights():
    """vLLM's recipes log 94.46 GiB for GLM-5.3 with these options, in vLLM 0.28."""

    def planned(gpu="H200", cache="fp8", version="0.28.0"):
        options = {"kv_cache_dtype": cache, "engine_version": version}
        return memory.plan("GLM-5.2-FP8", gpu, tp=8, max_model_len=2**20, **options)

    assert planned().weights_gib_per_gpu == pytest.approx(94.46, rel=0.01)
    assert "attention index" not in planned().overhead_parts_gib  # it uses the same buffer

    without = planned(cache="auto")
    assert without.overhead_parts_gib["attention index"] > 5
    assert planned(gpu="B200").weights_gib_per_gpu == without.weights_gib_per_gpu
    shortened = planned(version="0.32.0").weights_gib_per_gpu - without.weights_gib_per_gpu
    assert shortened == pytest.approx(2.25)


@pytest.mark.parametrize("name", memory.MODELS)
def test_a_wrong_value_in_any_field_gets_a_plan_or_a_message(name, describe):
    config = built_in.built_in_config(name)
    text = config.get("text_config", config)
    for key in text:
        for value in ("many", -1, [], [[1]], {"a": 1}, None):
            changed = text | {key: value}
            if "text_config" in config:
                changed = config | {"text_config": changed}
            try:
                shape = describe(changed)
            except InputError:
                continue
            assert shape.parameters > 0


def test_the_caches_of_deepseek_v4_and_minimax_m3(recent_configs):
    def planned(name, **options):
        return memory.plan(recent_configs / name, "H200", tp=8, max_model_len=32768, **options)

    # One KV head on each GPU, in FP8. The index of 57 layers stays in 16 bits.
    m3 = planned("MiniMaxAI--MiniMax-M3", kv_cache_dtype="fp8")
    assert m3.request_gib_per_gpu * 2**30 == 32768 * (60 * 2 * 128 + 57 * 128 * 2)
    v4 = planned("deepseek-ai--DeepSeek-V4-Flash")
    assert (v4.precision, v4.can_start) == ("mxfp4 and fp8", True)
    assert "--kv-cache-dtype fp8" in v4.command
    assert not planned("deepseek-ai--DeepSeek-V4-Flash", kv_cache_dtype="bfloat16").can_start


def test_a_compression_that_vllm_lacks_is_refused(recent_configs, describe):
    values = config_in(recent_configs / "deepseek-ai--DeepSeek-V4-Flash")
    with pytest.raises(InputError, match="compress_ratios"):
        describe(values | {"compress_ratios": [16] * 43})
