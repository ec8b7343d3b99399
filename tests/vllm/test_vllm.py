"""How options reach vLLM: checked, translated, and counted by the plan."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from shardlab import InputError, deploy, memory
from shardlab.cli import main
from shardlab.cluster.launch import prepare
from shardlab.vllm.releases import RELEASE

WITHOUT_A_GPU = ["script Qwen3-8B --nodes 1", "manifest Qwen3-8B --format lws"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)


def site_with(*flags):
    Path("site.toml").write_text(f'gpu = "L4"\nvllm_flags = {json.dumps(flags)}\n')
    return "site.toml"


def test_every_file_that_names_a_release_names_ours(root):
    places = ["pyproject.toml", "README.md", "slurm", "docs", "notebooks", "helpers"]
    pattern = r"(vllm(-cpu)?==|vllm-openai(-rocm)?:v)[0-9]+\.[0-9]+\.[0-9]+"
    found = subprocess.run(
        ["grep", "-rIoE", pattern, *places], cwd=root, capture_output=True, text=True, check=True
    )
    mentions = found.stdout.splitlines()
    assert f"pyproject.toml:vllm=={RELEASE}" in mentions
    assert [line for line in mentions if not line.endswith(RELEASE)] == []


@pytest.mark.parametrize("command", WITHOUT_A_GPU)
@pytest.mark.parametrize("dashes", ["", "--"])
@pytest.mark.parametrize(
    ("given", "passed_on"),
    [
        ("--dtype bf16", "--dtype bfloat16"),
        ("--dtype FP16", "--dtype float16"),
        ("--quantization fp8", "--quantization fp8_per_tensor"),
        ("--quantization FP8", "--quantization fp8_per_tensor"),
        ("--kv-cache-dtype FP8", "--kv-cache-dtype fp8"),
        ("--max-model-len 8K", "--max-model-len 8192"),
    ],
)
def test_options_are_translated_with_no_gpu_named(command, dashes, given, passed_on, capsys):
    assert main(f"{command} {dashes} {given}".split()) == 0
    assert passed_on in capsys.readouterr().out.replace('", "', " ")


@pytest.mark.parametrize("command", WITHOUT_A_GPU)
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("--dtype banana", "banana is unknown"),
        ("-- --dtype=banana", "banana is unknown"),
        ("--kv-cache-dtype banana", "banana is unknown"),
        ("--quantization banana", "banana is unknown"),
        ("--quantization NF4", "no bitsandbytes"),
        ("--quantization awq", "not made while loading"),
        ("--max-model-len -5", "above 0"),
        ("--max-model-len 0", "above 0"),
        ("-- --max-model-len -5", "above 0"),
        ("-- --max-model-len", "takes one value"),
        ("-- --gpu-memory-utilization 80", "at most 1"),
        ("-- --gpu-memory-utilization nan", "at most 1"),
        ("-- --tensor-parallel 2", "Leave out --tensor-parallel."),
        ("--tp 3", "--tp 3"),
    ],
)
def test_what_would_fail_after_the_queue_is_refused(command, given, cause, capsys):
    assert main(f"{command} {given}".split()) == 2
    assert cause in capsys.readouterr().err


def test_a_quantized_checkpoint_gets_its_flags_with_no_gpu_named():
    launch = prepare("Llama-3.1-405B-FP8", nodes=5, quantization="fp8")
    assert launch.flags == ("--allow-deprecated-quantization",)


def test_a_format_is_known_in_any_case():
    plan = memory.plan("Qwen3-8B", "L4", engine="transformers", quantization="NF4")
    assert plan.precision == "nf4"


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-model-len", "4096", "--gpu-memory-utilization", "0.85"],
        ["--max_model_len=4K", "--gpu-memory-util", ".85"],
        ["--max-model-len", "9", "--max-model-len", "4096", "--gpu-memory-utilization=0.85"],
    ],
)
def test_flags_feed_the_plan_from_a_site_and_after_the_dashes(flags):
    expected = memory.plan("Qwen3-8B", "L4", max_model_len=4096, gpu_memory_utilization=0.85)
    assert (expected.tp, expected.pp) == (1, 1)
    at_site = memory.plan("Qwen3-8B", site=site_with(*flags))
    assert replace(at_site, command=expected.command, notes=expected.notes) == expected
    assert prepare("Qwen3-8B", site_with(*flags)).layout.plan == expected
    assert prepare("Qwen3-8B", site_with(*flags)).flags == expected.flags
    assert prepare("Qwen3-8B", site_with(), flags=flags).layout.plan == expected
    assert deploy.manifest("Qwen3-8B", "lws", gpu="L4", flags=flags).plan == expected


def test_options_win_over_flags_and_flags_over_the_site():
    site = site_with("--max-model-len", "1024", "--seed", "1")
    flags = ["--max-model-len", "2048", "--seed", "2"]
    assert prepare("Qwen3-8B", site, flags=flags).layout.plan.max_model_len == 2048
    launch = prepare("Qwen3-8B", site, flags=flags, max_model_len=512)
    assert " ".join(launch.flags) == (
        "--max-model-len 512 --gpu-memory-utilization 0.92 --reasoning-parser qwen3 "
        "--seed 1 --seed 2"
    )


def test_a_smaller_share_changes_the_promise(capsys):
    command = "serve Qwen3-8B --gpu H100 --nodes 1 --gpus-per-node 1 --max-model-len 4096 --dry-run"
    promised = []
    for flags in ([], ["--", "--gpu-memory-utilization", "0.3"]):
        assert main([*command.split(), *flags]) == 0
        promised.append(float(re.search(r"room for ([\d.]+)", capsys.readouterr().out)[1]))
    request_gib = 4096 * 147_456 / 2**30
    assert promised[0] - promised[1] == pytest.approx(0.62 * 79.19 / request_gib, abs=0.1)


def plan_with(*flags):
    return prepare("Qwen3-8B", site_with(*flags), nodes=1, gpus_per_node=1).layout.plan


def test_a_cache_of_a_fixed_size_is_planned_as_that():
    plan = plan_with("--max-model-len", "1024", "--kv-cache-memory-bytes", "1G")
    assert (plan.cache_gib_per_gpu, plan.kv_tokens) == (1, 2**30 // 147_456 // 16 * 16)
    assert plan_with("--kv-cache-memory-bytes", "10G").verdict == "does-not-fit"


def test_batch_limits_and_eager_mode_change_the_overhead():
    usual = plan_with().overhead_parts_gib
    assert "CUDA graphs" in usual
    assert "CUDA graphs" not in plan_with("--enforce-eager").overhead_parts_gib
    twice = plan_with("--max-num-seqs", "512").overhead_parts_gib
    assert twice["sampler's table"] == pytest.approx(2 * usual["sampler's table"])
    long_steps = plan_with("--max-num-batched-tokens", "32768").overhead_parts_gib
    assert long_steps["activations"] > 3


def test_a_context_left_to_vllm_is_the_longest_that_fits():
    plan = plan_with("--max-model-len", "-1")
    assert (plan.verdict, plan.max_model_len) == ("fits", plan_with().longest_context)
    assert 4096 < plan.max_model_len < 40960


@pytest.mark.parametrize("flag", ["--cpu-offload-gb", "--speculative-config", "--quantization"])
def test_a_flag_that_the_plan_cannot_count_is_passed_on_with_a_note(flag):
    launch = prepare("Qwen3-8B", site_with(), flags=[flag, "4"])
    assert launch.flags[-2:] == (flag, "4")
    assert f"{flag} may change the memory needed" in launch.notes[0]


def test_plan_takes_its_site_from_the_environment(monkeypatch, capsys):
    monkeypatch.setenv("SHARDLAB_SITE", "lumi")
    assert memory.plan("Qwen3-8B").gpu == "MI250X-GCD"
    assert main(["plan", "Llama-3.1-70B", "--gpu", "A100-40GB", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tp"] == 8  # LUMI's nodes have 8
    assert memory.plan("Llama-3.1-70B", "A100-40GB").tp == 4  # a lesson's call is the same anywhere


def test_a_secret_in_a_site_file_never_reaches_a_plan():
    with pytest.raises(InputError, match="Leave out --api-key") as refusal:
        memory.plan("Qwen3-8B", site=site_with("--api-key=s3cret"))
    assert "s3cret" not in str(refusal.value)
