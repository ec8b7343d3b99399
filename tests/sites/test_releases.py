"""One release of vLLM decides a job's image, its flags and its plan."""

import dataclasses
import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from shardlab import InputError, cluster, deploy, memory, sites
from shardlab.cli import main
from shardlab.cluster import scripts
from shardlab.cluster.launch import prepare
from shardlab.cluster.scripts.fetch import fetch_script
from shardlab.models import built_in
from shardlab.vllm import architectures, commands, tool_parsers, variables
from shardlab.vllm.engine_options import EngineOptions

MODEL = "Qwen3-8B"
OLD, NEW = "fp8", "fp8_per_tensor"  # one format, as releases before and from 0.32 spell it
TOOLS = ["--enable-auto-tool-choice"]
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)


def site(based_on="snellius", **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    Path("site.toml").write_text("\n".join([f'based_on = "{based_on}"', *lines]))
    return "site.toml"


def folder_with(config):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    return "model"


def changed_model(**changes):
    return folder_with(built_in.built_in_config(f"Qwen/{MODEL}") | changes)


def setting(name, text):
    return shlex.split(re.search(rf"(?m)^    {name}=(.*)", text)[1], comments=True)[0]


def container_of(manifest):
    return yaml.safe_load(manifest.text)["spec"]["template"]["spec"]["containers"][0]


def variables_of(manifest):
    return {entry["name"]: entry.get("value") for entry in container_of(manifest)["env"]}


@pytest.mark.parametrize(
    ("keys", "options", "image", OLD),
    [
        ({}, {}, "vllm-openai:v0.32.0-cu129", NEW),
        ({"vllm_version": "0.34.0"}, {}, "vllm-openai:v0.34.0", NEW),
        ({"image": "~/vllm-openai_v0.34.1.sif"}, {}, "vllm-openai:v0.34.1", NEW),
        (
            {"image": "vllm-0.30.0.sif", "vllm_version": "0.30"},
            {},
            "vllm-openai:v0.30.0-cu129",
            OLD,
        ),
        ({"image": "mine.sif"}, {"engine_version": "0.36"}, "vllm-openai:v0.36.0", NEW),
        ({"vllm_version": "0.34.0"}, {"engine_version": "v0.19.1"}, "vllm-openai:v0.19.1", OLD),
        ({"vllm_version": "0.34"}, {"image": "vllm_v0.19.1.sif"}, "vllm-openai:v0.19.1", OLD),
        ({"gpu": "MI300X", "vllm_version": "0.34"}, {}, "vllm-openai-rocm:v0.34.0", NEW),
    ],
)
def test_the_image_the_flags_and_the_plan_follow_one_release(keys, options, image, fp8):
    launch = prepare(MODEL, site(**keys), quantization="fp8", **options)
    assert setting("IMAGE_SOURCE", fetch_script(launch)) == f"docker://vllm/{image}"
    assert launch.flags[launch.flags.index("--quantization") + 1] == fp8
    job = scripts.job_script(launch)
    assert f":v{setting('PLANNED_VLLM', job)}" in image
    if "image" not in keys | options:
        assert setting("IMAGE", job).endswith(f"/{image.replace(':', '_')}.sif")


def test_shifter_gets_the_image_and_the_plug_in_of_the_release(capsys):
    assert main(["script", MODEL, "--site", "perlmutter", "--engine-version", "0.34.0"]) == 0
    job, notes = capsys.readouterr()
    assert setting("IMAGE", job) == "vllm/vllm-openai:v0.34.0"
    assert "--module=gpu,nccl-cu13-plugin" in job
    assert "needs NVIDIA driver 580" in notes
    assert "gpu,nccl-plugin" in cluster.script(MODEL, "perlmutter")


@pytest.mark.parametrize(
    ("keys", "asked", "cause"),
    [
        ({"image": "vllm_v0.32.0.sif", "vllm_version": "0.34.0"}, None, "one release"),
        ({"image_source": "docker://vllm/vllm:v0.34.1"}, "0.34.0", "one release"),
        ({"venv": "~/v", "vllm_version": "0.3"}, "0.34", "one release"),
        ({"based_on": "leonardo"}, "0.33.0", "driver 580 or later, and the site has 535"),
        ({"driver": 570, "image": "vllm-openai_v0.34.0.sif"}, None, "the site has 570"),
        ({}, "latest", "not a version number"),
        ({}, "0.34.0; touch x", "not a version number"),
    ],
)
def test_a_release_that_cannot_be_had_is_refused(keys, asked, cause):
    with pytest.raises(InputError, match=cause):
        prepare(MODEL, site(**keys), engine_version=asked)
    with pytest.raises(InputError, match=cause):
        memory.plan(MODEL, site=site(**keys), engine_version=asked)


def test_an_image_that_may_hold_another_release_gets_a_note():
    assert "made for vLLM 0.32.0, and the image may" in prepare(MODEL, "lumi").doubts
    assert "may hold" not in prepare(MODEL, site("lumi", vllm_version="0.22")).doubts


def test_an_old_driver_allows_the_users_own_build():
    assert prepare(MODEL, "leonardo", image="mine.sif", engine_version="0.34.0")


def test_a_model_gets_the_release_that_first_has_its_architecture():
    model = changed_model(architectures=["ZayaForCausalLM"])
    launch = prepare(model, "snellius")
    assert setting("IMAGE_SOURCE", fetch_script(launch)).endswith(":v0.34.0")
    assert "needs vLLM 0.34.0" in launch.doubts
    assert "for vLLM 0.34" in " ".join(memory.plan(model, site="snellius").notes)
    assert container_of(deploy.manifest(model, "knative"))["image"].endswith(":v0.34.0")
    assert setting("OLDEST_VLLM", cluster.script(model, "lumi")) == "0.34"


@pytest.mark.parametrize(
    ("architecture", "keys", "cause"),
    [
        ("ZayaForCausalLM", {"based_on": "leonardo"}, "This model needs a newer vLLM"),
        ("ZayaForCausalLM", {"vllm_version": "0.33.0"}, "Give --engine-version 0.34.0"),
        ("ZayaForCausalLM", {"image": "vllm_v0.32.0.sif"}, "an environment with vLLM 0.34.0"),
        ("JambaForCausalLM", {"vllm_version": "0.36.0"}, "too new"),
    ],
)
def test_a_model_that_the_sites_release_lacks_is_refused(architecture, keys, cause):
    model = folder_with({"model_type": "unknown", "architectures": [architecture]})
    with pytest.raises(InputError, match=cause):
        prepare(model, site(**keys), nodes=1)


def test_the_plans_command_keeps_the_release():
    plan = memory.plan(MODEL, site="snellius", engine_version="0.36.0")
    assert "--engine-version 0.36.0" in plan.command


def test_a_manifests_release_comes_from_the_option_or_the_image(capsys):
    assert main(["manifest", MODEL, "--format=lws", "--engine-version=0.36"]) == 0
    text = capsys.readouterr().out
    assert "vllm/vllm-openai:v0.36.0" in text
    assert "cu129" not in text
    older = deploy.manifest(MODEL, "knative", image="a/vllm-openai:v0.19.1", quantization="fp8")
    assert "fp8" in container_of(older)["args"]
    with pytest.raises(InputError, match="one release"):
        deploy.manifest(MODEL, "knative", image="a/vllm-openai:v0.19.1", engine_version="0.34")


def test_the_tables_agree_with_the_pinned_vllm(vllm_installed):
    package = next(vllm_installed.parent.glob("lib/*/site-packages/vllm"))
    entry = r'(?m)^    "([\w-]+)": \('
    known = set(re.findall(entry, (package / "model_executor/models/registry.py").read_text()))
    assert not known & set(" ".join(architectures._ADDED.values()).split())
    assert known >= set(" ".join(architectures._REMOVED.values()).split())
    parsers = re.findall(entry, (package / "tool_parsers/__init__.py").read_text())
    assert {parser for _, _, parser in tool_parsers._PARSERS} <= {None, *parsers}


@pytest.mark.parametrize(
    ("model", "parser"),
    [
        ("Qwen3-8B", "hermes"),
        ("Qwen3.5-27B", "qwen3_coder"),
        ("gpt-oss-120b", "openai"),
        ("Llama-3.1-8B", "llama3_json"),
        ("Kimi-K2.5", "kimi_k2"),
        ("DeepSeek-R1", "deepseek_v3"),
    ],
)
def test_automatic_tool_choice_gets_the_familys_parser(model, parser):
    expected = f"--tool-call-parser {parser}"
    assert expected in " ".join(prepare(model, gpu="H200", flags=TOOLS).flags)
    assert expected in " ".join(
        container_of(deploy.manifest(model, "knative", flags=TOOLS))["args"]
    )
    assert "--tool-call-parser" not in prepare(model).flags


def test_the_users_tool_parser_wins_and_an_unknown_family_needs_one():
    model = folder_with({"model_type": "unknown"})
    with pytest.raises(InputError, match="--tool-call-parser NAME"):
        prepare(model, flags=TOOLS)
    for name in (model, MODEL):
        flags = prepare(name, flags=[*TOOLS, "--tool_call_parser=xlam"]).flags
        assert [flag for flag in flags if "call" in flag] == ["--tool_call_parser=xlam"]


@pytest.mark.parametrize(
    ("layout", "gpus"), [({}, 1), ({"nodes": 1}, 1), ({"gpus_per_node": 2}, 2)]
)
def test_an_embedding_model_without_a_plan_gets_one_gpu(layout, gpus):
    model = folder_with({"model_type": "xlm-roberta", "architectures": ["XLMRobertaModel"]})
    assert prepare(model, "leonardo", **layout).layout.gpus == gpus
    assert "1 x GPU" in deploy.manifest(model, "knative", gpu="L4").text


def test_a_model_that_writes_text_still_gets_the_whole_node():
    model = folder_with({"model_type": "chatglm", "architectures": ["ChatGLMModel"]})
    assert prepare(model, "leonardo", nodes=1).layout.gpus == 4


def test_block_fp8_starts_without_nvcc():
    model = changed_model(quantization_config=BLOCK_FP8)
    plan = memory.plan(model, "H100")
    assert plan.command.startswith("VLLM_USE_DEEP_GEMM=0 vllm serve ")
    assert "nvcc" in " ".join(plan.notes)
    assert variables_of(deploy.manifest(model, "knative"))["VLLM_USE_DEEP_GEMM"] == "0"
    for unaffected in (
        memory.plan(model, "L40S"),
        memory.plan(MODEL, "H100"),
        memory.plan(model, "H100", engine_version="0.34"),  # it looks for nvcc itself
    ):
        assert unaffected.command.startswith("vllm serve ")


def test_a_model_that_needs_deep_gemm_keeps_it_and_says_so():
    plan = memory.plan("DeepSeek-V3.2", "H200", tp=8)
    assert "DEEP_GEMM" not in plan.command
    assert "needs DeepGEMM" in prepare("DeepSeek-V3.2", gpu="H200").doubts
    assert "VLLM_USE_DEEP_GEMM" not in variables_of(deploy.manifest("DeepSeek-V3.2", "knative"))


@pytest.mark.parametrize(("nvcc", "value"), [(None, "0"), ("12.4", "0"), ("13.0", None)])
def test_a_local_engine_uses_deep_gemm_only_with_its_compiler(nvcc, value, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if nvcc:
        Path("bin").mkdir()
        Path("bin/nvcc").write_text(f"#!/bin/sh\necho 'Cuda tools, release {nvcc}, V{nvcc}.1'")
        Path("bin/nvcc").chmod(0o755)
    assert variables.tuning_variables(True, 1, 1).get("VLLM_USE_DEEP_GEMM") == value


def test_a_pod_has_a_user_and_a_home_under_any_user_id():
    variables = variables_of(deploy.manifest(MODEL, "knative"))
    assert (variables["USER"], variables["HOME"]) == ("vllm", "/tmp")
    assert "-e USER=vllm -e HOME=/tmp" in deploy.manifest(MODEL, "runai").text


# Each of these was found in the source of vllm.NEWEST_CHECKED. Look there before you add one.
CHECKED_FLAGS = """
    allow-deprecated-quantization attention-backend compilation-config data-parallel-rpc-port
    data-parallel-size distributed-executor-backend dtype enable-expert-parallel enforce-eager
    gpu-memory-utilization headless kv-cache-dtype kv-cache-memory-bytes language-model-only
    master-addr master-port max-model-len max-num-batched-tokens max-num-seqs nnodes node-rank
    pipeline-parallel-size quantization reasoning-parser safetensors-load-strategy
    tensor-parallel-size uds
"""


def test_every_flag_that_we_write_was_checked_in_the_newest_release(root):
    fields = {field.name for field in dataclasses.fields(EngineOptions)}
    lines = [f"--{name.replace('_', '-')}" for name in fields - {"other_flags", "uncounted"}]
    lines += [*commands.parallel_flags(2, 2, 2), *commands.node_flags(2, 1, "head", 1)]
    script = (root / "slurm/serve.sbatch").read_text()
    lines += re.findall(r'(?:layout\+?=\(|"\$\{serve\[@\]\}").*', script)
    lines += [flag for path in root.glob("slurm/sites/*") for flag in sites.load(path).vllm_flags]
    assert set(re.findall(r"--([a-z-]+)", " ".join(lines))) == set(CHECKED_FLAGS.split())
