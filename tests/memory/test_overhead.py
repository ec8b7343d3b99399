"""vLLM's overhead, part by part, against start-ups that we recorded and that others published."""

import json
from typing import NamedTuple

import pytest

from shardlab import memory


class Start(NamedTuple):
    """From the log of vLLM 0.32 on an H100 with 79.18 GiB. Sizes are in GiB."""

    model: str
    flags: str
    weights: float
    beside_weights: float  # "consumed memory", less the weights
    activations: float  # "peak activation", less the graphs
    graphs: float  # as estimated
    cache: float


MARGIN_GIB = 0.7  # the least that a plan which fits has to spare
USUAL = "--max-model-len 8192"
SMALL_SHARE = "--max-model-len 1024 --max-num-seqs 32 --gpu-memory-utilization 0.15"
TEXT_ONLY = "--max-model-len 8192 --max-num-seqs 32 --language-model-only"
STARTS = [
    Start("Llama-3.1-8B", USUAL, 15.0, 0.8, 1.07, 0.92, 55.05),
    Start("Qwen3-32B", USUAL, 61.03, 0.92, 1.55, 2.2, 7.14),
    Start("Qwen3-30B-A3B", USUAL, 56.88, 1.4, 0.35, 1.25, 12.97),
    Start("gpt-oss-120b", USUAL, 61.43, 1.15, 1.16, 0.8, 8.31),
    Start("Qwen3.5-35B-A3B", TEXT_ONLY, 64.61, 0.81, 0.65, 0.24, 6.54),
    Start("SmolLM2-1.7B-Instruct", SMALL_SHARE, 3.19, 0.32, 0.53, 0.12, 7.71),
]


def plan_with(model, flags="", gpu="H100", version=None):
    gib = 79.18 if gpu == "H100" else None
    return memory.plan(
        model, gpu, gpu_memory=gib, tp=1, engine_version=version, flags=flags.split()
    )


@pytest.mark.parametrize("start", STARTS, ids=lambda start: start.model)
def test_each_part_is_as_in_the_log(start):
    plan = plan_with(start.model, start.flags)
    parts = dict(plan.overhead_parts_gib)
    assert plan.weights_gib_per_gpu == pytest.approx(start.weights, rel=0.007)
    assert parts.pop("activations") == pytest.approx(start.activations, abs=0.1)
    assert parts.pop("CUDA graphs") == pytest.approx(start.graphs, abs=0.3)
    assert sum(parts.values()) == pytest.approx(start.beside_weights, abs=0.1)
    assert -0.5 < plan.cache_gib_per_gpu - start.cache < 0.5


def test_the_remedy_for_a_long_context_is_within_the_real_cache():
    plan = memory.plan("Qwen3-32B", "H100", tp=1)
    assert 20_000 < plan.longest_context < 29_248
    assert plan.remedies[0].startswith(f"--max-model-len {plan.longest_context}:")
    assert memory.plan("Qwen3-32B", "H100", tp=1, max_model_len=28_000).verdict == "tight"


def test_gpt_oss_120b_needs_one_h100():
    plan = memory.plan("gpt-oss-120b", "H100")
    assert (plan.verdict, plan.tp, plan.pp) == ("fits", 1, 1)


def test_mxfp4_experts_are_padded_for_the_gpus_kernel():
    def weights(gpu, version=None):
        return plan_with("gpt-oss-120b", gpu=gpu, version=version).weights_gib_per_gpu

    stored = 36 * 128 * 3 * 2880 * 2880 * 4.25 / 8 / 2**30
    marlin = weights("A100-80GB")
    assert weights("B200") == marlin
    # From 2,944 to 3,072 columns, where a kernel wants a multiple of 256.
    wider = marlin + stored * 128 * 3072 / 2880**2
    assert weights("MI300X") == weights("B200", "0.26") == pytest.approx(wider)
    # Before 0.25, the Triton kernels kept the scales twice.
    assert weights("H100", "0.24") - weights("H100", "0.25") == pytest.approx(stored / 17)


def test_the_second_runner_left_the_graphs_out_until_0_29():
    def is_budgeted(model, version):
        return "CUDA graphs" in plan_with(model, version=version).overhead_parts_gib

    versions = ("0.20", "0.21", "0.27", "0.29")
    assert [is_budgeted("Qwen3-32B", version) for version in versions] == [False, True, False, True]
    assert is_budgeted("Qwen3-30B-A3B", "0.27")


def test_a_growing_cache_takes_the_whole_gpu_but_a_reserve():
    def planned(flags=""):
        return plan_with("Qwen3-32B", f"{USUAL} {flags}", version="0.34")

    whole = planned()
    assert whole.can_start and "--gpu-memory-utilization" not in whole.flags
    assert whole.budget_gib_per_gpu == whole.gpu_memory_gib
    reserve = 0.5 + 0.75 * whole.overhead_parts_gib["activations"]
    assert whole.overhead_parts_gib["vLLM's reserve"] == pytest.approx(reserve)
    nearly = planned("--gpu-memory-utilization 0.999")
    assert nearly.can_start and nearly.cache_gib_per_gpu == pytest.approx(whole.cache_gib_per_gpu)
    assert "vLLM's reserve" not in planned("--gpu-memory-utilization 0.9").overhead_parts_gib
    fixed = "--kv-cache-memory-bytes 4000000000"
    assert planned(fixed).can_start
    assert not planned(f"{fixed} --gpu-memory-utilization 1").can_start


def test_no_published_cache_is_smaller_than_what_is_said_to_fit(published_configs):
    """For the releases from 0.10 on. Older ones had another engine."""
    checked = 0
    for case in json.loads((published_configs.parent / "observations.json").read_text()):
        real = case["observed"]["kv_cache_gib_per_gpu"]
        if not real or int(case["version"].split(".")[1]) < 10:
            continue
        same = ("tp", "pp", "quantization", "max_model_len", "gpu_memory_utilization")
        plan = memory.plan(
            published_configs / case["model"],
            case["gpu"],
            gpu_memory=case["gpu_total_gib"],
            engine_version=case["version"],
            **{name: case[name] for name in same},
        )
        assert plan.cache_gib_per_gpu - real < MARGIN_GIB, case["id"]
        checked += 1
    assert checked > 20
