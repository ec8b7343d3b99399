"""Replicas and expert parallelism for a mixture of experts."""

import json
import re
import shlex

import pytest

from shardlab import memory, models
from shardlab.batch.engines import layout
from shardlab.batch.options import Options
from shardlab.cli import main
from shardlab.cluster import launch
from shardlab.hardware import Gpu, Inventory
from shardlab.models import built_in


def planned(capsys, question):
    assert main(["plan", *shlex.split(question), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_replicas_hold_one_set_of_experts_between_them(capsys):
    plan = planned(capsys, "DeepSeek-R1 --gpu H100 --replicas 4 --tp 4")
    assert plan["weights_gib_per_gpu"] == pytest.approx(43.3, abs=0.1)
    assert (plan["can_start"], plan["nodes"]) == (True, 4)
    assert re.match(r"sbatch --nodes=4 --gpus-per-node=4 .*ALL,REPLICAS=4,", plan["command"])
    job = launch.prepare("DeepSeek-R1", gpu="H100", nodes=4, replicas=4)
    assert job.layout.plan.weights_gib_per_gpu == plan["weights_gib_per_gpu"]


def test_each_replica_of_a_dense_model_is_a_whole_copy():
    one, four = (memory.plan("Qwen3-32B", "H100", tp=2, replicas=count) for count in (1, 4))
    assert (four.weights_gib_per_gpu, four.kv_tokens) == (one.weights_gib_per_gpu, one.kv_tokens)


def test_replicas_alone_get_the_fewest_gpus_that_fit():
    plan = memory.plan("DeepSeek-R1", "H200", replicas=4)
    assert (plan.tp, plan.pp, plan.verdict) == (2, 1, "fits")
    assert memory.plan("DeepSeek-R1", "H200", replicas=4, tp=1).verdict == "does-not-fit"
    job = launch.prepare("DeepSeek-R1", gpu="H200", replicas=4).layout
    assert (job.tp, job.nodes, job.gpus_per_node) == (2, 2, 4)


@pytest.mark.parametrize("command", ["plan", "script", "serve --dry-run"])
def test_three_replicas_of_mixtral_need_whole_experts(command, capsys):
    question = [*command.split(), "Mixtral-8x7B", "--gpu", "H100", "--replicas", "3"]
    assert main(question) == 2
    assert "Add --expert-parallel" in capsys.readouterr().err
    assert main([*question, "--expert-parallel"]) == 0
    assert re.search("--enable-expert-parallel|expert parallel", capsys.readouterr().out)


def test_the_fullest_gpu_has_one_expert_more():
    plan = memory.plan("Mixtral-8x7B", "H100", replicas=3, tp=1, expert_parallel=True)
    whole = memory.plan("Mixtral-8x7B", "H100", tp=1)
    expert_gib = 32 * 3 * 14336 * 4096 * 2 / 2**30
    assert whole.weights_gib_per_gpu - plan.weights_gib_per_gpu == 5 * expert_gib
    assert "do not divide evenly" in str(plan)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("Qwen3-8B --expert-parallel", "has no experts"),
        ("Mixtral-8x7B --expert-parallel --engine transformers", "is vLLM's"),
        ("Mixtral-8x7B --expert-parallel --replicas 4 --tp 4", "8 experts are too few for 16"),
        ("Mixtral-8x7B --replicas 3 --gpus 8", "cannot share 8 GPUs"),
        ("Mixtral-8x7B --replicas 2 --tp 2 --pp 2 --gpus 4", "is 8 GPUs, not 4"),
        ("Mixtral-8x7B --replicas 0", "from 1 to"),
        ("Qwen3.5-27B --tp 12", "recurrent heads"),
    ],
)
def test_an_impossible_layout_is_refused_with_its_cause(question, words, capsys):
    assert main(["plan", *question.split(), "--gpu", "H100"]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [({"replicas": 2, "tp": 4, "pp": 2}, "inside one node"), ({"replicas": 5, "tp": 1}, "evenly")],
)
def test_replicas_that_one_job_cannot_place_do_not_start(options, words):
    plan = memory.plan("Qwen3-30B-A3B", "H100", expert_parallel=True, **options)
    assert (plan.can_start, plan.command) == (False, None)
    assert words in plan.obstacles[0]


@pytest.mark.parametrize(
    ("question", "has_replicas"),
    [
        ("DeepSeek-R1 --gpu H200 --gpus-per-node 8 --gpus 16", True),
        ("DeepSeek-R1 --gpu H100 --gpus 16 --max-model-len 32768", False),
        ("gpt-oss-120b --gpu A100-40GB", False),
    ],
)
def test_the_choice_is_explained_and_the_other_layout_can_be_asked_for(
    question, has_replicas, capsys
):
    chosen = planned(capsys, question)
    assert (chosen["replicas"] > 1) == chosen["expert_parallel"] == has_replicas
    (note,) = [note for note in chosen["notes"] if note.startswith("The planner chose")]
    assert ", because " in note
    room = float(re.findall(r"room for ([\d.]+)", note)[1])
    other = planned(capsys, f"{question} {re.search(r'other, give (.*)[.]$', note)[1]}")
    assert (other["replicas"] > 1) != has_replicas
    assert other["replicas"] * other["requests"] == pytest.approx(room, abs=0.1)


def test_vllms_own_flag_is_counted_like_ours():
    options = {"gpu": "H100", "nodes": 4, "replicas": 4}
    ours = launch.prepare("DeepSeek-R1", expert_parallel=True, **options)
    theirs = launch.prepare("DeepSeek-R1", flags=["-ep"], **options)
    assert (ours.flags, ours.layout.plan) == (theirs.flags, theirs.layout.plan)


def test_each_replica_of_batch_has_all_the_experts(tmp_path):
    config = built_in.built_in_config("Qwen/Qwen3-30B-A3B")
    (tmp_path / "config.json").write_text(json.dumps(config))
    gpus = tuple(Gpu(str(index), "A100-40GB", 39.49, 39, 8.0) for index in range(4))
    options = Options(model=tmp_path, engine="vllm", max_model_len=4096)
    placement = layout.place(options, models.resolve(tmp_path), Inventory(16, 512, gpus))
    plan = placement.plan
    assert plan.weights_gib_per_gpu * plan.tp * plan.pp >= plan.weights_gib
    assert "enable_expert_parallel" not in placement.replicas[0].vllm_options()
