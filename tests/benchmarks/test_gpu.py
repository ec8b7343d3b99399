"""The benchmark that records the lessons' GPU figures, in its tiny form on the CPU."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from shardlab import hub

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def recorded(root):
    return json.loads((root / "notebooks/recorded.json").read_text())


@pytest.fixture
def benchmark(root, monkeypatch):
    """Imports a module of benchmarks/."""
    monkeypatch.syspath_prepend(root / "benchmarks")
    return importlib.import_module


def record(root, *options):
    command = [sys.executable, root / "benchmarks/gpu.py", *options]
    return subprocess.run(command, env=NO_GPU, capture_output=True, text=True)


def test_without_a_gpu_the_recorded_runs_stay(root, recorded):
    done = record(root)
    assert done.returncode == 2
    assert "needs a GPU" in done.stderr
    assert json.loads((root / "notebooks/recorded.json").read_text()) == recorded


def test_the_kept_lines_of_a_real_log_have_what_the_lessons_read(benchmark, root):
    lines = benchmark("gpu_servers").kept_lines(root / "tests/diagnosis/h100/qwen32b.log")
    assert lines[0] == "09:42:18 non-default args"
    assert "09:43:47 Available KV cache memory: 7.14 GiB" in lines
    assert sum("KV cache size" in line for line in lines) == 1
    assert sum("Waiting: " in line for line in lines) == 3
    assert not [line for line in lines if "$SOCKET" in line or "~/" in line]


@pytest.mark.slow
def test_the_widened_model_computes_what_the_small_one_does(benchmark, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    widen = benchmark("widen")
    small = hub.fetch(hub.SMALL_MODEL)
    widen.save(small, tmp_path / "wide", widen.TINY)
    models = [
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        for folder in (small, tmp_path / "wide")
    ]
    assert models[1].num_parameters() > 1.2 * models[0].num_parameters()
    with torch.no_grad():
        narrow, wide = (model(torch.arange(500, 530)[None]).logits.softmax(-1) for model in models)
    assert (narrow - wide).abs().max() < 0.05


@pytest.mark.slow
def test_the_tiny_form_measures_every_part_in_the_form_that_the_lessons_read(
    root, recorded, tmp_path, vllm_installed
):
    done = record(root, "--tiny", tmp_path / "tiny.json")
    assert done.returncode == 0, done.stdout + done.stderr
    tiny = json.loads((tmp_path / "tiny.json").read_text())

    assert list(tiny["machines"]) == ["CPU"]
    for part in recorded["method"]:
        assert tiny[part].keys() == recorded[part].keys()
        assert tiny[part]["gpu"] == "CPU"
    half, int8, nf4 = tiny["transformers"]["formats"]["mib"].values()
    assert half > int8 > nf4
    for part in ("small_dense", "dense_and_experts"):
        assert tiny[part]["models"].keys() == recorded[part]["models"].keys()
        for name, run in tiny[part]["models"].items():
            one_user, _, one_token = run["loads"]
            assert one_user.keys() == recorded[part]["models"][name]["loads"][0].keys()
            # The server's own times for a request must fit into the time that the client saw.
            served_ms = one_user["ttft_ms"] + (one_user["output_tokens"] - 1) * one_user["tpot_ms"]
            assert 0 < served_ms <= 1010 * one_user["output_tokens"] / one_user["tokens_per_s"]
            assert one_token["tpot_ms"] is None
            assert any("KV cache size" in line for line in run["log"])
    assert tiny["repeated"]["same_answers"] >= tiny["repeated"]["prompts"] / 2


@pytest.mark.slow
def test_a_part_that_is_not_measured_keeps_its_own_gpu(root, recorded, tmp_path):
    assert record(root, "--tiny", tmp_path / "tiny.json", "--parts", "transformers").returncode == 0
    tiny = json.loads((tmp_path / "tiny.json").read_text())
    assert tiny["transformers"]["gpu"] == "CPU"
    assert tiny["small_dense"] == recorded["small_dense"]
    assert tiny["machines"].keys() >= {"CPU", recorded["small_dense"]["gpu"]}
