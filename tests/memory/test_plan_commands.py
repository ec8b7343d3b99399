"""A plan offers only what starts, and its last line works when it is pasted."""

import json
import re
import shlex
import subprocess

import pytest

from shardlab import InputError, deploy, memory, models
from shardlab.batch.engines import layout
from shardlab.batch.options import Options
from shardlab.cli import main
from shardlab.cluster import launch
from shardlab.hardware import Gpu, Inventory
from shardlab.models import built_in, files

BIG = "Llama-3.1-405B-FP8-dynamic"
TRITON = ("--attention-backend", "TRITON_ATTN")


def pasted(command, folder):
    """The arguments that sbatch gets when bash runs the command in an empty folder."""
    done = subprocess.run(
        ["bash", "-c", f'sbatch() {{ printf "%s\\n" "$@"; }}; {command}'],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.splitlines()


def test_metas_fp8_is_refused_below_ada_and_the_checkpoint_named_in_its_place_starts(capsys):
    plan = memory.plan("Llama-3.1-405B-FP8", site="meluxina", gpus=20)
    assert (plan.verdict, plan.can_start, plan.command) == ("fits", False, None)
    named = re.search(r"that is (\S+)\.$", plan.notes[0])[1]
    assert main(["serve", named, "--site=meluxina", "--nodes=5", "--dry-run"]) == 0
    assert memory.plan("Llama-3.1-405B-FP8", "H100").can_start


def test_the_built_in_dynamic_fp8_is_counted_like_a_published_one(published_configs, tmp_path):
    published = published_configs / "RedHatAI--Llama-3.3-70B-Instruct-FP8-dynamic"
    config = json.loads((published / "config.json").read_text())
    config["quantization_config"] = built_in.CONFIGS[models.resolve(BIG).hub_id][
        "quantization_config"
    ]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert memory.plan(tmp_path, "H100").weights_gib == memory.plan(published, "H100").weights_gib


def test_the_format_in_a_printed_line_can_be_planned_again():
    plan = memory.plan("Qwen3-32B", "H100", quantization="fp8")
    printed = plan.flags[plan.flags.index("--quantization") + 1]
    assert memory.plan("Qwen3-32B", "H100", quantization=printed) == plan


def test_fp8_is_neither_offered_nor_accepted_on_the_mi250x():
    remedies = " ".join(memory.plan("Qwen3-32B", site="lumi", gpus=1).remedies)
    assert "awq" in remedies
    assert "--quantization fp8" not in remedies
    assert not memory.plan("Qwen3-32B", site="lumi", quantization="fp8").can_start
    with pytest.raises(InputError, match="cannot run FP8"):
        deploy.manifest("Qwen3-32B", "lws", gpu="MI250X", quantization="fp8")


def test_an_fp8_cache_comes_with_what_it_needs():
    def offers(gpu):
        remedies = memory.plan("Qwen3-8B", gpu, gpus=1, max_model_len=24576).remedies
        return [remedy for remedy in remedies if remedy.startswith("--kv-cache-dtype")]

    (on_ada,) = offers("L4")
    assert on_ada.endswith("needs --attention-backend TRITON_ATTN")
    assert offers("A10") == []
    asked_for = memory.plan("Qwen3-8B", "A10", kv_cache_dtype="fp8")
    assert "vllm download-kernels" in " ".join(asked_for.notes)
    assert "TRITON_ATTN" not in asked_for.flags


def test_every_command_avoids_nvcc_for_an_fp8_cache_on_ada(tmp_path):
    options = {"gpu": "L40S", "kv_cache_dtype": "fp8"}
    assert memory.plan("Llama-3.1-8B", **options).flags[-2:] == TRITON
    assert launch.prepare("Llama-3.1-8B", **options).flags[-2:] == TRITON
    assert "TRITON_ATTN" in deploy.manifest("Qwen3-8B", "lws", **options).text
    own_choice = launch.prepare("Qwen3-8B", flags=["--attention-backend=FLASHINFER"], **options)
    assert "TRITON_ATTN" not in own_choice.flags

    def batch_keywords(**keywords):
        engine_options = {"kv_cache_dtype": "fp8"} | keywords
        wanted = Options(model=tmp_path, engine="vllm", engine_options=engine_options)
        machine = Inventory(16, 512, (Gpu("0", "NVIDIA L40S", 44.4, 44, 8.9),))
        return layout.place(wanted, models.resolve(tmp_path), machine).replicas[0].vllm_options()

    (tmp_path / "config.json").write_text(json.dumps(built_in.CONFIGS["Qwen/Qwen3-8B"]))
    assert batch_keywords()["attention_backend"] == "TRITON_ATTN"
    assert "attention_backend" not in batch_keywords(attention_config={"backend": "FLASHINFER"})


def test_every_command_says_that_a_b200_needs_flashinfers_kernels():
    for notes in (
        memory.plan("Qwen3-8B", "B200").notes,
        launch.prepare("Qwen3-8B", gpu="B200").notes,
        deploy.manifest("Qwen3-8B", "lws", gpu="B200").warnings,
    ):
        assert "vllm download-kernels" in " ".join(notes)


def test_the_sbatch_line_has_limits_that_grow_with_the_model(tmp_path):
    *options, script, model = pasted(memory.plan(BIG, "A100-40GB", gpus=20).command, tmp_path)[:8]
    assert options == [
        "--nodes=5",
        "--gpus-per-node=4",
        "--time=02:00:00",
        "--mem=72G",
        "--cpus-per-task=12",
        "--export=ALL,READY_TIMEOUT_S=3720",
    ]
    assert (tmp_path / script).is_file()
    assert model.endswith("FP8-dynamic")
    smaller = shlex.split(memory.plan("Qwen3-8B", "L4", gpus_per_node=1).command)
    assert "--time=01:00:00" in smaller
    assert not [word for word in smaller if "READY_TIMEOUT_S" in word]


@pytest.mark.parametrize(
    ("model", "site", "options"),
    [
        (BIG, "meluxina", {"gpus": 20, "max_model_len": 32768}),
        ("Llama-3.1-8B", "lumi", {"gpus": 16}),
        ("Qwen3-32B", "leonardo", {"quantization": "fp8", "dtype": "half"}),
    ],
)
def test_at_a_site_the_line_submits_the_planned_job(model, site, options, tmp_path):
    plan = memory.plan(model, site=site, **options)
    assert pasted(plan.command, tmp_path) == ["job.sbatch"]
    script = (tmp_path / "job.sbatch").read_text()
    assert f"#SBATCH --nodes={plan.nodes}\n" in script
    assert f"#SBATCH --partition={launch.prepare(model, site).site.partition}\n" in script
    assert f"TP {plan.tp}, PP {plan.pp})" in script
    assert set(plan.flags) <= set(script.replace("(", " ").replace(")", " ").split())
    assert ("#SBATCH --time=02:00:00" in script) == (model == BIG)
    assert ("${READY_TIMEOUT_S:-3720}" in script) == (model == BIG)
    assert script.count("    READY_TIMEOUT_S=") == 1


def test_a_time_limit_that_loading_would_use_up_is_noted():
    notes = " ".join(launch.prepare(BIG, "meluxina", time="00:20:00").notes)
    assert "Loading may take 31 minutes" in notes
    assert "Loading" not in " ".join(launch.prepare(BIG, "meluxina", time="02:00:00").notes)


@pytest.mark.parametrize("node_gpus", [1, 2, 3, 4])
@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (4, 1), (1, 5), (2, 3)])
@pytest.mark.parametrize("where", [{"site": "leonardo"}, {"gpu": "H100"}])
def test_a_job_for_replicas_asks_for_a_gpu_for_each_rank(where, tp, pp, node_gpus):
    plan = memory.plan("Llama-3.1-8B", **where, tp=tp, pp=pp, replicas=2, gpus_per_node=node_gpus)
    request = re.search(r"--nodes.(\d+) --gpus-per-node.(\d+)", plan.command or "")
    if request:
        replicas_in_job = 2 if "site" in where else 1
        assert int(request[1]) * int(request[2]) == tp * pp * replicas_in_job
    else:
        assert plan.obstacles or tp * pp <= node_gpus


@pytest.mark.parametrize("model", memory.MODELS)
def test_an_old_vllm_is_an_obstacle_and_never_an_error(model):
    plan = memory.plan(model, "H100", gpus=8, engine_version="0.5.0")
    assert any("too old" in text for text in plan.obstacles) == (
        memory.describe(model).first_vllm > (0, 5)
    )


def test_a_shorter_context_is_offered_only_if_the_request_fits_in_it():
    def remedies(prompt):
        lengths = {"input_tokens": prompt, "output_tokens": 200, "max_model_len": 120_000}
        return " ".join(memory.plan("Llama-3.1-8B", "L4", gpus=1, **lengths).remedies)

    assert "--max-model-len" in remedies(1000)
    assert "--max-model-len" not in remedies(100_000)


def test_a_folder_in_the_home_is_named_in_full(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "m").mkdir()
    config = built_in.CONFIGS["meta-llama/Llama-3.1-8B-Instruct"]
    (tmp_path / "m/config.json").write_text(json.dumps(config))
    assert f"vllm serve {tmp_path}/m " in memory.plan("~/m", "H100").command


def test_a_count_that_does_not_add_up_is_quoted_as_it_was_given():
    with pytest.raises(InputError, match="2 replicas x TP 3 x PP 1 is 6 GPUs, not 8"):
        memory.plan("Llama-3.1-8B", "H100", gpus=8, replicas=2, tp=3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [('"--max-model-len 4096"', "as two words"), ('["-tp", "2"]', "in the site file")],
)
def test_a_wrong_flag_of_a_site_is_explained(flags, words, tmp_path):
    (tmp_path / "site.toml").write_text(f"vllm_flags = {flags}")
    with pytest.raises(InputError, match=words):
        launch.prepare("a/b", tmp_path / "site.toml")


def test_a_second_copy_of_the_weights_is_not_counted(tmp_path):
    for name in ("model-1", "model-2"):
        (tmp_path / f"{name}.safetensors").write_bytes(bytes(50))
    assert files.weight_bytes(tmp_path) == 100
    (tmp_path / "consolidated.safetensors").write_bytes(bytes(100))
    assert files.weight_bytes(tmp_path) == 100


@pytest.mark.parametrize(("replicas", "nodes"), [(4, 1), (5, 5), (6, 2), (10, 5)])
def test_the_nodes_and_the_bill_are_those_of_the_command(replicas, nodes):
    work = {"input_tokens": 500, "output_tokens": 200, "rows": 100_000}
    plan = memory.plan("Qwen3-8B", site="meluxina", tp=1, replicas=replicas, **work)
    assert plan.nodes == nodes
    assert f"--nodes {nodes} " in plan.command
    assert any("as many replicas" in note for note in plan.notes) == (replicas in (5, 10))
    billed = re.findall(r"the bill is for (\d+) GPUs", " ".join(plan.notes))
    assert billed == ([str(4 * nodes)] if 4 * nodes > replicas else [])


def test_a_replica_is_not_cut_to_fill_a_node():
    assert memory.plan("Qwen3-8B", "H100", tp=1, pp=3, replicas=6, gpus_per_node=4).nodes == 6


def test_float32_is_named_even_if_the_checkpoint_has_it(tmp_path):
    config = models.built_in.built_in_config("Qwen/Qwen3-8B") | {"dtype": "float32"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--dtype float32" in memory.plan(tmp_path, "H100", dtype="float32").command
    assert "--dtype bfloat16" in memory.plan(tmp_path, "H100").command


def test_a_plan_says_that_it_could_not_read_the_revision():
    plan = memory.plan("Qwen3-8B", "L40S", flags=["--revision", "a" * 40])
    assert sum("for the default branch" in note for note in plan.notes) == 1
