"""The memory sum and the layouts, against figures by hand, transformers and vLLM."""

import itertools
import json
import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import InputError, memory
from shardlab.cli import main
from shardlab.memory.weights import formats, placement
from shardlab.memory.weights.sizes import Weights
from shardlab.models import built_in

LLAMA = built_in.CONFIGS["meta-llama/Llama-3.1-8B-Instruct"]


def test_llama_8b_by_hand():
    shape = memory.describe("llama-3.1-8b")
    assert (shape.parameters, shape.kv_bytes_per_token()) == (8_030_261_248, 131_072)


def test_the_lessons_two_stories():
    verdicts = [memory.plan("Llama-3.1-405B-FP8", "A100-40GB", gpus=gpus) for gpus in (12, 20)]
    assert [(p.verdict, p.tp, p.pp, p.nodes) for p in verdicts] == [
        ("does-not-fit", 4, 3, 3),
        ("fits", 4, 5, 5),
    ]
    assert round(verdicts[0].weights_gib) == 454
    on_l4 = {
        q: memory.plan("Llama-3.1-70B", "L4", gpus=4, engine="transformers", quantization=q)
        for q in (None, "nf4")
    }
    assert (on_l4[None].verdict, on_l4["nf4"].verdict) == ("does-not-fit", "fits")
    assert on_l4["nf4"].weights_gib * 2**30 == pytest.approx(39.5e9, rel=0.005)


def test_the_printed_terms_add_up():
    rows = re.findall(
        r"(?m)^  (\S.*?) +(-?[\d.]+)$", str(memory.plan("Llama-3.1-70B", "H100", tp=4, pp=2))
    )
    (_, visible), *taken, (_, left) = rows
    assert len(taken) == 7
    assert float(visible) - sum(float(gib) for _, gib in taken) == pytest.approx(
        float(left), abs=0.03
    )


def test_a_published_start_up():
    """llm-d-planner's log of vLLM 0.19: 14.99 GiB of weights and 476,016 tokens."""
    plan = memory.plan(
        "Llama-3.1-8B", "H100", tp=1, engine_version="0.19.0", gpu_memory_utilization=0.95
    )
    assert plan.weights_gib_per_gpu == pytest.approx(14.99, rel=0.005)
    assert plan.kv_tokens == pytest.approx(476_016, rel=0.02)


@pytest.mark.parametrize(
    "question",
    [
        "Llama-3.1-8B --gpu L4",
        "Qwen3-32B --gpu H100",
        "Llama-3.1-70B --gpu A100-40GB",
        "Qwen3-8B --gpu T4 --engine transformers",
    ],
)
def test_every_remedy_works_when_followed(question, capsys):
    def ask(*more):
        assert main(["plan", *question.split(), "--json", *more]) == 0
        return json.loads(capsys.readouterr().out)

    question += " --gpu-memory-utilization 0.9"
    first = ask("--gpus", "1")
    assert first["verdict"] != "fits"
    assert first["remedies"]
    for change in (remedy.split(":")[0] for remedy in first["remedies"]):
        flags = (
            ["--gpus", "1", *change.split()]
            if change.startswith("--")
            else ["--gpus", change.split()[0]]
        )
        assert ask(*flags)["verdict"] == "fits", change


def test_spare_gpus_become_replicas_and_a_site_gives_the_nodes():
    small = memory.plan("Llama-3.1-8B", site="LUMI", gpus=16, max_model_len=8192)
    assert (small.gpu, small.tp, small.pp, small.replicas, small.nodes) == (
        "MI250X-GCD",
        1,
        1,
        16,
        2,
    )
    assert "--nodes 2 --gpus-per-node 8 --tp 1 --replicas 16" in small.command
    large = memory.plan("Llama-3.1-70B", "H100", gpus=8, gpus_per_node=8, max_model_len=8192)
    assert (large.tp, large.replicas, large.nodes) == (4, 2, 1)


@pytest.mark.parametrize(
    ("name", "gpus", "gib"),
    [
        ("Llama-3.1-70B", 4, 39),
        ("Llama-3.1-70B", 3, 79),
        ("Llama-3.1-8B", 2, 22),
        ("SmolLM2-1.7B", 4, 22),
        ("Qwen3-32B", 8, 22),
    ],
)
def test_the_layer_split_is_the_one_transformers_makes(name, gpus, gib):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.integrations.accelerate import _get_device_map

    shape = memory.describe(name)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(**built_in.CONFIGS[shape.name])
        )
    real = _get_device_map(model, "auto", dict.fromkeys(range(gpus), gib * 2**30), None)
    ours = placement.by_device_map(Weights(shape, None, "bfloat16"), gpus, gib * 2**30)
    assert {f"model.layers.{i}": gpu for gpu, placed in enumerate(ours) for i in placed.layers} == {
        module: gpu for module, gpu in real.items() if ".layers." in module
    }


def test_only_tensor_parallelism_raises_the_ceiling():
    one, split, piped = (
        memory.plan("Llama-3.1-8B", "A100-80GB", **layout).ceiling_tokens_per_s
        for layout in ({"tp": 1}, {"tp": 2}, {"pp": 2})
    )
    assert one == piped == pytest.approx(2039e9 / (2 * (8.03e9 - 128256 * 4096)), rel=1e-3)
    assert split == pytest.approx(2 * one, rel=1e-3)
    mixtral = memory.plan("Mixtral-8x7B", "H200", tp=1)  # Mistral publishes 12.9B active parameters
    assert mixtral.ceiling_tokens_per_s == pytest.approx(4800e9 / (2 * 12.9e9), rel=0.02)


def test_a_latent_cache_is_copied_and_windows_save_memory(published_configs):
    one, two = (
        memory.plan(published_configs / "deepseek-ai--DeepSeek-V2-Lite", "H100", tp=tp)
        for tp in (1, 2)
    )
    assert one.request_gib_per_gpu == two.request_gib_per_gpu == 27 * 576 * 2 * 163840 / 2**30
    gemma = published_configs / "google--gemma-3-27b-it"
    long, short = (
        memory.plan(gemma, "H100", tp=1, max_model_len=context) for context in (131072, 1024)
    )
    per_layer = (
        2 * 16 * 128 * 2 / 2**30
    )  # 10 full layers; 52 sliding ones, padded to 60, hold two steps of 8,192 too
    assert long.request_gib_per_gpu == (10 * 131072 + 60 * (1024 + 2 * 8192)) * per_layer
    assert short.request_gib_per_gpu == 70 * 1024 * per_layer


@pytest.mark.parametrize(
    ("model", "gpu", "options", "words"),
    [
        ("Qwen3-8B", "L4", {"quantization": "nf4"}, "bitsandbytes"),
        ("Qwen3-8B", "T4", {"dtype": "bf16"}, "no bfloat16"),
        ("Qwen3-8B", "V100", {}, "T4 or newer"),
        ("Qwen3-8B", "H100", {"gpu_memory_utilization": 1}, "whole share"),
        ("Llama-3.1-70B", "A100-40GB", {"gpus": 10}, "same number of GPUs"),
        (
            "Llama-3.1-70B",
            None,
            {"site": "juwels", "engine": "transformers", "gpus": 8},
            "cannot leave one node",
        ),
    ],
)
def test_what_fits_but_cannot_start_says_so(model, gpu, options, words):
    plan = memory.plan(model, gpu, **options)
    assert (plan.verdict, plan.can_start, plan.command) == ("fits", False, None)
    assert words in plan.notes[0]
    assert "will not start" in str(plan)


def test_transformers_leaves_experts_unquantized_as_planned(tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

    sizes = {
        "num_hidden_layers": 2,
        "hidden_size": 256,
        "intermediate_size": 512,
        "vocab_size": 512,
    }
    AutoModelForCausalLM.from_config(
        AutoConfig.for_model("mixtral", **sizes), dtype=torch.bfloat16
    ).save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=BitsAndBytesConfig(load_in_4bit=True)
    )
    plan = memory.plan(tmp_path, "L4", engine="transformers", quantization="nf4")
    assert plan.weights_gib * 2**30 == pytest.approx(loaded.get_memory_footprint(), rel=0.01)


def test_fp8_saves_memory_on_an_a100_only_in_vllm():
    in_vllm, unpacked = (
        memory.plan("Llama-3.1-405B-FP8", "A100-80GB", engine=e) for e in ("vllm", "transformers")
    )
    assert (round(in_vllm.weights_gib), round(unpacked.weights_gib)) == (454, 756)


@pytest.mark.slow
def test_the_pinned_vllm_accepts_the_commands(engine_configs):
    plans = [
        memory.plan("Llama-3.1-8B", "T4", max_model_len=4096),
        memory.plan("Llama-3.1-70B", "H100", quantization="fp8", tp=2, pp=2),
        memory.plan("Llama-3.1-405B-FP8-dynamic", "A100-40GB", gpus=20),
        memory.plan("Llama-3.1-8B", "H100", gpus=2),
    ]
    assert plans[2].command.startswith("sbatch --nodes=5 --gpus-per-node=4 ")
    commands = [shlex.split(plan.command[plan.command.index(plan.model) :]) for plan in plans]
    assert engine_configs(commands) == [[2, 1, 1, 1], [2, 2, 1, 1], [4, 5, 1, 1], [1, 1, 1, 2]]


@pytest.mark.slow
def test_stages_equal_vllms_own_partition(vllm_installed):
    from vllm.distributed.utils import get_pp_indices

    for layers, pp in itertools.product((30, 61, 80, 126), range(1, 12)):
        assert placement.partition(layers, pp) == [
            range(*get_pp_indices(layers, stage, pp)) for stage in range(pp)
        ]


def test_nf4_takes_what_bitsandbytes_really_stores():
    import torch
    from bitsandbytes.functional import quantize_4bit

    weights = torch.randn(1024, 2048, generator=torch.Generator().manual_seed(0))
    packed, state = quantize_4bit(weights, blocksize=64, quant_type="nf4", compress_statistics=True)
    stored = packed.nbytes + state.absmax.nbytes + state.state2.absmax.nbytes
    assert stored == weights.numel() * formats.AT_LOAD["nf4"].bits / 8


def test_stages_are_cut_as_vllm_cuts_them():
    assert [len(s) for s in placement.partition(126, 4)] == [31, 32, 32, 31]
    assert [len(s) for s in placement.partition(126, 5)] == [25, 25, 25, 26, 25]


@given(st.sampled_from(memory.MODELS), st.sampled_from(list(memory.GPUS)), st.integers(1, 16))
def test_any_number_of_gpus_gets_a_legal_layout(model, gpu, gpus):
    plan = memory.plan(model, gpu, gpus=gpus)
    assert plan.tp * plan.pp * plan.replicas == gpus
    assert memory.describe(model).tp_problem(plan.tp) is None
    holders = gpus if plan.active_parameters < plan.parameters else plan.tp * plan.pp
    assert plan.weights_gib_per_gpu * holders >= plan.weights_gib * 0.999
    assert (plan.kv_tokens >= plan.max_model_len) == (plan.verdict in ("fits", "tight"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("Llama-3.1-8B --gpu A100", "A100-40GB or A100-64GB or A100-80GB"),
        ("Llama-3.1-8B --gpu L41", "Did you mean"),
        ("Lama-3.1-8B-Instruct --gpu L4", "Did you mean Llama-3.1-8B-Instruct"),
        ("./absent --gpu L4", "does not exist"),
        ("someone/absent --gpu L4", "shardlab fetch"),
        ("Llama-3.1-8B --gpu L4 --tp 3", "32 attention heads"),
        ("Llama-3.1-8B --gpu L4 --pp 33", "32 layers"),
        ("Llama-3.1-8B --gpu L4 --tp 2 --pp 2 --gpus 8", "is 4 GPUs, not 8"),
        ("Llama-3.1-8B --gpu L4 --tp 0", "from 1 to"),
        ("Llama-3.1-8B --gpu L4 --gpu-memory nan", "above 0"),
        ("Llama-3.1-8B --gpu L4 --gpu-memory-utilization 90", "at most 1"),
        ("Llama-3.1-8B --gpu L4 --quantization q4", "nf4, int8, fp8, awq"),
        ("Llama-3.1-405B-FP8 --gpu L4 --quantization nf4", "already quantized"),
        ("Llama-3.1-8B", "--gpu"),
        ("llama3.1-8b --gpu L4 --speed 3", "shardlab plan --help"),
        (
            "Qwen2.5-72B --gpu L4 --max-model-len 8K --tensor-parallel-size 4 --quantization awq",
            "groups of 128",
        ),
        ("Llama-3.1-8B --site lumy", "Did you mean lumi"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(arguments, words, capsys):
    assert main(["plan", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_in_any_usual_encoding(encoding, tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA), encoding=encoding)
    assert main(["plan", str(tmp_path), "--gpu", "T4", "--gpus", "1", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["verdict"], answer["kv_tokens"], round(answer["weights_gib_per_gpu"])) == (
        "does-not-fit",
        0,
        15,
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not valid JSON"),
        ("[]", "no JSON object"),
        (json.dumps(LLAMA | {"model_type": "mamba"}), "cannot count"),
        (json.dumps(LLAMA | {"hidden_size": "4096"}), "hidden_size"),
        (json.dumps(LLAMA | {"num_hidden_layers": 10**9}), "stops at"),
        (json.dumps(LLAMA | {"quantization_config": {"quant_method": "awq"}}), "incomplete"),
        (
            json.dumps(
                LLAMA | {"quantization_config": {"quant_method": "fp8", "weight_block_size": 128}}
            ),
            "malformed",
        ),
        (
            json.dumps(LLAMA | {"quantization_config": {"quant_method": "awq", "bits": -4}}),
            "malformed",
        ),
        (json.dumps(LLAMA | {"quantization_config": {"quant_method": "hqq"}}), "cannot count"),
    ],
)
def test_a_config_that_cannot_be_counted_is_refused(content, words, tmp_path):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(InputError, match=words):
        memory.plan(tmp_path / "config.json", "L4")


def test_quantization_groups_limit_tp(tmp_path):
    gptq = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128}}
    plain = built_in.CONFIGS["Qwen/Qwen2.5-72B-Instruct"]
    (tmp_path / "config.json").write_text(json.dumps(plain | gptq))
    assert memory.describe("Qwen2.5-72B").tp_sizes() == [1, 2, 4, 8]
    assert memory.describe(tmp_path).tp_sizes() == [1]


def test_planning_imports_no_torch():
    code = "import sys; from shardlab.cli import main; "
    code += "main(['plan', 'Qwen3-8B', '--gpu', 'L4']); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "shardlab.memory" in modules
    assert not {"torch", "transformers", "huggingface_hub", "matplotlib"} & set(modules)
