"""A plan for a workload: its context, its site's bill and network, and the job that it means."""

import json
import math
import re
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from shardlab import InputError, cluster, memory
from shardlab.cli import main

WORK = {"input_tokens": 500, "output_tokens": 200}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def site(**keys):
    keys = {"gpu": "L40S", "gpus_per_node": 4} | keys
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    Path("site.toml").write_text("".join(lines))
    return "site.toml"


@pytest.mark.parametrize("where", [{"gpu": "H100"}, {"site": "leonardo"}])
@pytest.mark.parametrize(
    ("model", "input_tokens", "context"),
    [("Qwen3-8B", 500, 8192), ("Llama-3.1-8B", 3000, 32768), ("Qwen3-8B", 9000, 40960)],
)
def test_the_command_takes_requests_well_above_the_mean(where, model, input_tokens, context):
    plan = memory.plan(model, **where, input_tokens=input_tokens, output_tokens=200)
    assert plan.max_model_len == context
    assert f"--max-model-len {context} " in plan.command


def test_a_fixed_layout_gets_the_longest_context_that_fits_and_a_note():
    plan = memory.plan("Qwen3-32B", "H100", tp=1, input_tokens=9000, output_tokens=200)
    assert (plan.verdict, 2 * 9200 < plan.max_model_len < 4 * 9200) == ("fits", True)
    assert "your mean is 9,200" in str(plan)
    too_long = memory.plan("Qwen3-32B", "H100", tp=1, input_tokens=39_000, output_tokens=200)
    assert (too_long.verdict, too_long.max_model_len) == ("cache-too-small", 39_200)


def test_a_layout_that_the_planner_chooses_gets_a_context_that_fits():
    work = {"input_tokens": 2000, "output_tokens": 200, "rows": 10}
    plan = memory.plan("Apertus-70B", site="snellius", **work)
    assert plan.verdict == "fits"
    assert 4 * 2200 <= plan.max_model_len < 8 * 2200


def test_vllms_flags_feed_the_plan_and_its_command(capsys):
    command = ["plan", "Qwen3-8B", "--gpu", "H100", "--json", "--"]
    assert main([*command, "--max-model-len", "4K", "--enforce-eager", "--seed", "7"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["max_model_len"] == 4096
    assert plan["kv_tokens"] > memory.plan("Qwen3-8B", "H100", max_model_len=4096).kv_tokens
    assert "--enforce-eager" in plan["command"]
    assert "--seed 7" in plan["command"]
    for flags, cause in ((["-tp", "2"], "before the two dashes"), (["--api-key=s3"], "secret")):
        assert main([*command, *flags]) == 2
        printed = capsys.readouterr().err
        assert (cause in printed, "s3" in printed) == (True, False)


def test_the_cost_is_in_the_sites_unit_and_counts_idle_gpus_that_are_charged():
    by_the_gpu = memory.plan("Qwen3-8B", site="leonardo", tp=1, rows=10**7, **WORK)
    assert by_the_gpu.cost == pytest.approx(8 * by_the_gpu.gpu_hours)
    assert re.search(r"in core-hours +[\d,]+ \(likely", str(by_the_gpu))
    assert by_the_gpu.jobs == math.ceil(by_the_gpu.gpu_hours / 23.9) > 1

    one_of_four = memory.plan("Qwen3-8B", site="meluxina", tp=1, rows=10**7, **WORK)
    assert (one_of_four.cost, one_of_four.cost_unit) == (one_of_four.gpu_hours, "node-hours")
    chosen = memory.plan("Qwen3-8B", site="meluxina", rows=10**7, **WORK)
    assert chosen.cost == pytest.approx(one_of_four.cost / 4)


def test_the_cheapest_layout_stays_within_the_sites_limit():
    assert memory.plan("Qwen3-32B", site=site(gpu="H100"), rows=10**6, **WORK).tp == 2
    limited = site(gpu="H100", max_gpus=1)
    assert memory.plan("Qwen3-32B", site=limited, rows=10**6, **WORK).tp == 1


@pytest.mark.parametrize("name", ["isambard", "meluxina", "lumi"])
def test_a_batch_job_gets_the_plan_for_its_rows(name, capsys):
    Path("in.txt").write_text("\n".join(f"{row} {'word ' * 400}" for row in range(3000)))
    options = ["--model=Qwen3-32B", "--site", name, "--account=p", "--max-new-tokens=4000"]
    assert main(["batch", "in.txt", "out.csv", *options, "--pilot=5", "--dry-run"]) == 0
    plan = memory.plan("Qwen3-32B", site=name, input_tokens=510, output_tokens=1000, rows=3000)
    fewest = memory.plan("Qwen3-32B", site=name, max_model_len=8192)
    assert plan.tp * plan.pp * plan.replicas > fewest.tp
    settings = dict(re.findall(r"(?m)^ +(TP|REPLICAS)=(\d+)", capsys.readouterr().out))
    assert (int(settings["TP"]), int(settings.get("REPLICAS", 1))) == (plan.tp, plan.replicas)


def test_a_batch_job_gets_the_release_that_was_asked_for(capsys):
    Path("in.txt").write_text("Hello\n")
    options = ["--model=Qwen3-8B", "--site=meluxina", "--account=p", "--engine-version=0.34.0"]
    assert main(["batch", "in.txt", "out.csv", *options, "--dry-run"]) == 0
    script = capsys.readouterr().out
    assert "v0.34.0" in script
    assert "v0.32.0" not in script


@pytest.mark.parametrize("work", [{"max_model_len": 8192}, WORK])
@pytest.mark.parametrize("network", [{"network_gbit": 25}, {"network_gbit": 100, "rdma": False}])
def test_experts_stay_inside_a_node_on_a_slow_network(network, work):
    plan = memory.plan("Qwen3-30B-A3B", site=site(**network), gpus=8, **work)
    assert plan.tp * plan.replicas <= 4
    assert "a job for each node is faster" in str(plan)
    assert memory.plan("Qwen3-30B-A3B", site=site(), gpus=8, max_model_len=8192).replicas > 1


def test_a_slow_network_costs_tensor_parallel_much_and_pipeline_parallel_little():
    def slowdown(**layout):
        fast, slow = (
            memory.plan("Llama-3.3-70B", site=site(**network), concurrency=16, **layout, **WORK)
            for network in ({}, {"network_gbit": 25, "rdma": False})
        )
        assert "25 Gbit/s without RDMA" in str(slow)
        return fast.output_tokens_per_s / slow.output_tokens_per_s

    assert slowdown(tp=8) > 4
    assert 1 < slowdown(tp=4, pp=2) < 1.2


def test_a_job_that_spans_a_slow_network_in_every_layer_gets_a_warning(capsys):
    job = f"script Qwen3-30B-A3B --site {site(rdma=False)} --nodes 2 --replicas 4"
    assert main(shlex.split(job)) == 0
    assert "in every layer" in capsys.readouterr().err
    assert "REPLICAS=4" in cluster.script("Qwen3-30B-A3B", site(), nodes=2, replicas=4)


def test_a_model_whose_cache_is_unknown_gets_its_weights_and_the_fewest_gpus(capsys):
    folder = Path("new-model")
    folder.mkdir()
    config = {"model_type": "unheard-of", "num_attention_heads": 6, "state_size": 16}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError):
        memory.plan(folder, "H100")
    save_file({"w": torch.zeros(2**22, dtype=torch.bfloat16)}, folder / "model.safetensors")
    small_gpu = {"gpu": "H100", "gpu_memory": 1 / 256}  # half the size of the weights

    plan = memory.plan(folder, **small_gpu)
    assert (plan.weights_gib, plan.tp, plan.pp) == (1 / 128, 2, 2)
    assert (plan.verdict, plan.can_start, plan.command) == ("cache-not-counted", False, None)
    too_few = memory.plan(folder, gpus=2, **small_gpu)
    assert (too_few.verdict, too_few.remedies[0][:8]) == ("does-not-fit", "--gpus 4")
    assert main(["plan", str(folder), "--gpu", "H100"]) == 0
    assert "The cache is not counted" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--kv-cache-dtype=fp8"]])
def test_a_small_cache_makes_the_plan_tight_and_not_the_context_short(flags):
    plan = memory.plan("Llama-3.3-70B", "H100", tp=2, flags=flags, **WORK)
    assert (plan.verdict, plan.max_model_len) == ("tight", 4096)
    assert not any("--max-model-len" in remedy for remedy in plan.remedies)


def test_a_context_of_a_few_hundred_tokens_is_no_remedy():
    plan = memory.plan("Llama-3.3-70B", "H100", tp=2, max_model_len=8192)
    assert 0 < plan.longest_context < 1024
    assert not any("--max-model-len" in remedy for remedy in plan.remedies)


def test_the_line_for_a_file_runs_the_plan_with_time_for_its_rows(capsys):
    plan = memory.plan("Qwen3-32B", site="isambard", account="p", rows=200_000, **WORK)
    (note,) = [note for note in plan.notes if note.startswith("For a file")]
    Path("in.txt").write_text("Hello\n")
    words = note.replace("IN OUT", "in.txt out.csv").partition("shardlab ")[2].split()
    assert main([*words, "--dry-run"]) == 0
    script = capsys.readouterr().out
    assert f"TP={plan.tp}" in script
    assert "--account=p" in script
    hours = int(re.search(r"--time=(\d+):", script)[1])
    assert plan.gpu_hours / (plan.tp * plan.replicas) < hours < 24


def test_a_batch_job_names_its_lengths_and_a_time_that_is_too_short(capsys):
    Path("in.txt").write_text("\n".join(f"{row} {'word ' * 400}" for row in range(9000)))
    options = ["--model=Qwen3-32B", "--site=snellius", "--account=p", "--max-new-tokens=8000"]
    assert main(["batch", "in.txt", "out.csv", *options, "--dry-run"]) == 0
    assert re.search("tokens in and 2,000 out.*over the time limit", capsys.readouterr().err)


def test_a_cheaper_layout_that_is_extrapolated_is_named():
    work = {"site": "meluxina", "input_tokens": 480, "output_tokens": 256, "rows": 20_000}
    chosen = memory.plan("Llama-3.3-70B", **work)
    assert "With --gpus 8, the estimate costs" in str(chosen)
    assert memory.plan("Llama-3.3-70B", gpus=8, **work).cost < 0.8 * chosen.cost


def test_the_bill_is_explained_where_it_is_not_the_gpu_hours():
    text = str(memory.plan("Qwen3-8B", site="lumi", gpus=1, rows=10**6, **WORK))
    assert "for an hour as 0.5 GPU-hours" in text
    assert "the bill is for 8 GPUs" in text


@pytest.mark.parametrize("command", ["plan", "script"])
def test_another_gpu_in_the_sites_partition_gets_a_note(command, capsys):
    words = [command, "Llama-3.3-70B", "--site=snellius", "--gpu=H100", "--account=p"]
    assert main(words) == 0
    assert "give its --partition" in "".join(capsys.readouterr())
    assert main([*words, "--partition=gpu_h100"]) == 0
    printed = "".join(capsys.readouterr())
    assert "give its --partition" not in printed
    assert re.search("--partition.gpu_h100", printed)


@pytest.mark.parametrize("command", ["plan", "script"])
def test_a_jobs_option_never_becomes_a_flag_of_vllm(command, capsys):
    assert main([command, "Qwen3-8B", "--site=snellius", "--", "--account", "p"]) == 2
    assert "before the two dashes" in capsys.readouterr().err


def test_a_large_model_gets_no_single_gpu_of_an_unknown_kind(capsys):
    options = ["--site=snellius", "--partition=gpu_h100", "--account=p"]
    assert main(["script", "Llama-3.3-70B", *options]) == 2
    assert "Give --gpu" in capsys.readouterr().err
    assert main(["script", "Llama-3.3-70B", *options, "--nodes=1"]) == 0
    assert main(["script", "Qwen3-8B", *options]) == 0


@pytest.mark.parametrize("driver", ['"535.54.03"', "535.54", "535"])
def test_a_driver_may_be_written_as_nvidia_smi_shows_it(driver, capsys):
    Path("own.toml").write_text(f'based_on = "meluxina"\ndriver = {driver}\n')
    assert main(["plan", "Qwen3-8B", "--site=own.toml", "--engine-version=0.34.0"]) == 2
    assert "the site has 535." in capsys.readouterr().err
