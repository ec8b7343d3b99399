"""The speed estimate: its physics, its choices, and its agreement with published runs."""

import itertools
import json
import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardlab import InputError, memory
from shardlab.cli import main
from shardlab.memory.speed.timing import FITTED
from shardlab.memory.speed.trust import FITTED_GPUS, NARROW_RANGE, RANGE
from shardlab_dev import fit_speed

LENGTHS = {"input_tokens": 500, "output_tokens": 200}


def plan(model="Llama-3.1-8B", gpu="H100", **options):
    return memory.plan(model, gpu, **(LENGTHS | options))


@pytest.fixture(scope="module")
def records(recent_configs):
    published = json.loads((recent_configs.parent / "speeds.json").read_text())
    return [record for record in published if record["scored"]]


@pytest.fixture(scope="module")
def runs(recent_configs, published_configs):
    folders = [recent_configs, published_configs]
    return fit_speed.read_runs(recent_configs.parent / "speeds.json", folders)


def test_published_runs_are_met(runs):
    ratios = np.exp([run.log_ratio(FITTED) for run in runs])
    ranges = [NARROW_RANGE if run.work.is_well_known else RANGE for run in runs]
    low, high = np.transpose(ranges)
    assert fit_speed.median_error(ratios) < 0.12
    assert np.mean((ratios >= 0.5) & (ratios <= 2)) > 0.95
    inside = (low <= 1 / ratios) & (1 / ratios <= high)
    inside_the_wide_range = (RANGE[0] <= 1 / ratios) & (1 / ratios <= RANGE[1])
    assert np.mean(inside) == np.mean(inside_the_wide_range) > 0.9
    assert max(high / low) <= 2.5
    assert np.mean(high / low < 1.75) > 0.35


@pytest.mark.slow
def test_the_constants_and_the_range_are_what_the_script_finds(runs):
    assert fit_speed.fit(runs) == pytest.approx(FITTED, rel=0.04)
    by_source = fit_speed.ratios_if_unseen(runs)
    unseen = np.concatenate(list(by_source.values()))
    fitted = np.exp([run.log_ratio(FITTED) for run in runs])
    slowest = fit_speed.slowest_well_known(runs, fitted, by_source)
    assert slowest == pytest.approx(NARROW_RANGE[0], abs=0.011)
    assert fit_speed.likely_range(unseen) == pytest.approx(RANGE, abs=0.01)
    assert round(fit_speed.median_error(unseen), 2) == 0.14


def test_a_gpu_counts_as_fitted_only_with_several_runs(records):
    gpus = [record["gpu"] for record in records]
    assert {gpu for gpu in gpus if gpus.count(gpu) >= 3} == FITTED_GPUS


def test_two_layouts_of_one_benchmark_come_in_the_published_order(records, runs):
    same = ("group", "model", "gpu", "quantization", "concurrency")
    benchmarks = defaultdict(list)
    for record, run in zip(records, runs, strict=True):
        lengths = round(record["input_tokens"], -2), round(record["output_tokens"], -2)
        seen = run.tokens_per_s or 1 / run.tpot_ms
        estimated = seen * np.exp(run.log_ratio(FITTED))
        key = (*(record[name] for name in same), lengths)
        benchmarks[key].append(((record["tp"], record["pp"]), seen, estimated))
    agreed = [
        (first[1] > second[1]) == (first[2] > second[2])
        for layouts in benchmarks.values()
        for first, second in itertools.combinations(layouts, 2)
        if first[0] != second[0]
    ]
    assert len(agreed) > 100
    assert np.mean(agreed) > 0.95


def test_one_request_reaches_less_of_the_ceiling_on_more_gpus():
    def share(tp):
        alone = plan("Qwen2.5-7B", "A100-40GB", tp=tp, concurrency=1)
        return 1000 / alone.tpot_ms / alone.ceiling_tokens_per_s

    assert 0.85 > share(1) > share(2) > share(4) > 0.3


@settings(max_examples=25)
@given(
    model=st.sampled_from(["Llama-3.1-8B", "gpt-oss-20b", "Qwen3.5-27B"]),
    gpu=st.sampled_from(["H100", "A100-80GB", "MI300X", "RTX-PRO-6000"]),
    layout=st.sampled_from([{"tp": 1}, {"tp": 2}, {"pp": 2}, {"tp": 1, "replicas": 2}]),
    lengths=st.tuples(st.integers(1, 20_000), st.integers(1, 4000)),
    concurrency=st.integers(1, 3000),
)
def test_more_requests_raise_the_throughput_and_the_wait(model, gpu, layout, lengths, concurrency):
    options = layout | dict(zip(LENGTHS, lengths, strict=True))
    fewer = plan(model, gpu, concurrency=concurrency, **options)
    more = plan(model, gpu, concurrency=4 * concurrency, **options)
    assert more.estimate.total_tokens_per_s >= fewer.estimate.total_tokens_per_s * 0.999
    assert more.tpot_ms >= fewer.tpot_ms * 0.999
    assert 1000 / fewer.tpot_ms < fewer.ceiling_tokens_per_s * fewer.replicas
    low, high = fewer.output_tokens_per_s_range
    assert low < fewer.output_tokens_per_s < high
    assert sum(fewer.estimate.tpot_parts_ms.values()) == pytest.approx(fewer.tpot_ms)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"concurrency": 1}, "reading the weights"),
        ({"input_tokens": 4000, "output_tokens": 10}, "prefill"),
        ({"input_tokens": 4000, "output_tokens": 8000}, "reading the KV cache"),
        ({"gpu": "L40S", "tp": 8, "concurrency": 1}, "messages"),
        ({"model": "gpt-oss-20b", "tp": 2, "concurrency": 1}, "the layers' fixed cost"),
    ],
)
def test_it_names_what_takes_most_time(options, limit):
    assert plan(**{"tp": 1} | options).estimate.limited_by == limit


def test_no_more_requests_are_in_flight_than_the_cache_holds():
    full = plan("Qwen3-32B", tp=1, input_tokens=4000, concurrency=500)
    assert full.estimate.held_back_by == "the size of the KV cache"
    assert full.estimate.requests_in_flight == pytest.approx(full.kv_tokens / 4100, rel=0.01)
    assert plan(tp=1, concurrency=8).estimate.held_back_by is None


def test_gpu_hours_count_every_gpu():
    one = plan(tp=2, rows=10**6)
    assert one.gpu_hours == pytest.approx(2 * 200 * 10**6 / one.output_tokens_per_s / 3600)
    low, high = one.gpu_hours_range
    assert high / low == pytest.approx(RANGE[1] / RANGE[0])
    assert plan(tp=2, replicas=2, rows=10**6).gpu_hours == pytest.approx(one.gpu_hours)
    # With one request at a time, the second replica is paid for and does nothing.
    alone = {"tp": 1, "rows": 100, "concurrency": 1}
    assert plan(replicas=2, **alone).gpu_hours == pytest.approx(2 * plan(**alone).gpu_hours)


def test_the_range_is_narrow_only_where_the_evidence_is_good():
    def width(*model, **options):
        low, high = plan(*model, tp=1, **options).output_tokens_per_s_range
        return round(high / low, 1)

    assert width(concurrency=32) == 1.7
    assert width() == width("gpt-oss-20b", concurrency=32) == 2.4
    assert width("Llama-3.1-8B", "RTX-4090", concurrency=2) == 2.4


def test_the_load_chooses_the_layout():
    def layout(**options):
        chosen = plan(**options)
        best = chosen.ranking[0]
        assert (best.tp, best.pp, best.replicas) == (chosen.tp, chosen.pp, chosen.replicas)
        return chosen.tp, chosen.pp, chosen.replicas

    assert layout(gpus=4, concurrency=1) == (4, 1, 1)
    assert layout(gpus=4) == (1, 1, 4)
    assert layout(model="Llama-3.3-70B", gpus=8) == (4, 1, 2)
    assert layout(model="Llama-3.3-70B", gpu="L40S", gpus=4)[1] > 1  # TP is dear on PCIe


def test_without_a_number_of_gpus_the_fewest_gpu_hours_win():
    fewest = plan("Qwen3-32B", concurrency=5000, rows=10**6)
    cheapest = plan("Qwen3-32B", rows=10**6)
    assert (fewest.tp, cheapest.tp) == (1, 2)
    assert cheapest.gpu_hours < fewest.gpu_hours / 1.1
    assert "also fits with --gpus 1" in str(cheapest)
    assert plan(rows=10**6).tp == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"gpu": "L4"}, "the L4"),
        ({"gpu": "MI250X"}, "the MI250X-GCD"),
        ({"pp": 2}, "pipeline stages"),
        ({"tp": 8, "gpus_per_node": 4}, "several nodes"),
        ({"model": "gpt-oss-20b", "replicas": 2}, "replicas that share experts"),
    ],
)
def test_an_extrapolation_is_marked_and_has_a_wider_range(options, reason):
    outside = plan(**{"tp": 1} | options)
    low, high = outside.output_tokens_per_s_range
    assert outside.estimate.extrapolated == (reason,)
    assert high / low > 4
    assert "EXTRAPOLATED" in str(outside)
    assert "EXTRAPOLATED" not in str(plan(tp=1, replicas=8))  # whole copies send nothing


@pytest.mark.parametrize("gpu", memory.GPUS)
def test_every_gpu_has_the_figures_for_a_speed(gpu):
    assert plan("SmolLM2-1.7B", gpu, tp=2).output_tokens_per_s > 100


def test_the_arithmetic_of_the_gpus_is_as_published(published_configs):
    published = json.loads((published_configs.parent / "gpus.json").read_text())
    pairs = [(memory.gpu(gpu["name"]).tflops, gpu["bf16_dense_tflops"]) for gpu in published]
    assert [ours for ours, theirs in pairs if theirs not in (None, ours)] == []


def test_a_plan_that_does_not_fit_has_no_speed():
    too_large = plan("Llama-3.3-70B", tp=1, rows=5)
    assert (too_large.output_tokens_per_s, too_large.gpu_hours) == (None, None)
    assert too_large.remedies
    assert plan("Llama-3.3-70B", gpus=1).verdict == "does-not-fit"


def test_the_command_prints_the_fields(capsys):
    lengths = ["--input-tokens", "2K", "--output-tokens", "200", "--rows", "1,000,000"]
    main(["plan", "Llama-3.1-8B", "--gpu", "H100", *lengths, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["max_model_len"] == 32768
    low, high = printed["gpu_hours_range"]
    assert low < printed["gpu_hours"] < high
    assert printed["output_tokens_per_s"] > 1000 / printed["tpot_ms"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_tokens": None, "rows": 5}, "Give both"),
        ({"concurrency": 0}, "--concurrency must be from 1"),
        ({"input_tokens": -5}, "--input-tokens must be from 1"),
        ({"max_model_len": 512}, "700 tokens is longer than the context of 512"),
        ({"engine": "transformers"}, "is for vLLM"),
    ],
)
def test_a_bad_load_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        plan(**options)


def test_the_figures_in_the_lessons_are_the_published_ones(records, root):
    def speeds(model, gpu, *lengths):
        found = [r for r in records if model in r["model"] and r["gpu"].startswith(gpu)]
        found = [r for r in found if (r["input_tokens"], r["output_tokens"]) == lengths]
        return {(r["tp"], r["concurrency"]): r["observed"]["output_tokens_per_s"] for r in found}

    lessons = {path.name[:2]: path.read_text() for path in root.glob("notebooks/*.ipynb")}
    chat, reading = speeds("Qwen2.5-7B", "A100", 512, 512), speeds("Qwen2.5-7B", "A100", 4096, 32)
    assert " | ".join(f"{chat[tp, 1]:.0f}" for tp in (1, 2, 4)) in lessons["06"]
    assert " | ".join(f"{reading[tp, 64]:.0f}" for tp in (1, 2, 4)) in lessons["09"]
    assert all(f"{key}: {speed:g}" in lessons["13"] for key, speed in chat.items())
    others = re.findall(
        r'\(\\"(\S+)\\", \\"(\S+)\\", (\d+), (\d+), (\d+), (\d+), (\d+)\)', lessons["13"]
    )
    assert len(others) == 4
    for model, gpu, *numbers in others:
        tp, tokens_in, tokens_out, users, speed = map(int, numbers)
        published = speeds(model, gpu, tokens_in, tokens_out)[tp, users]
        assert speed == pytest.approx(published, abs=0.5)


def test_lesson_13_quotes_the_fitted_constants(root):
    text = (root / "notebooks/13_how_fast.ipynb").read_text()
    quoted = re.search(r"fitted = (\{.*\})", text)[1].replace("\\", "")
    assert json.loads(quoted) == {
        "weights": FITTED.weight_share,
        "arithmetic": FITTED.arithmetic_share,
        "cache": FITTED.cache_share,
    }
    assert f"{FITTED.layer_us} µs of fixed cost" in text
