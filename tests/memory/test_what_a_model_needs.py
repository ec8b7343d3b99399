"""The flags and the release that a model needs are in every command, or are asked for."""

import itertools
import json

import pytest

from shardlab import InputError, cluster, deploy, memory
from shardlab.cli import main
from shardlab.cluster import launch
from shardlab.models import built_in


def value_of(flag, flags):
    return dict(itertools.pairwise(flags)).get(flag)


def site_with(tmp_path, *lines):
    path = tmp_path / "site.toml"
    path.write_text("\n".join(['gpu = "H100"', *lines]))
    return str(path)


def test_a_hybrid_gets_a_request_limit_that_its_cache_holds():
    plan = memory.plan("Qwen3.5-27B", "H100", tp=1, max_model_len=32768)
    block_gib = 16 * 784 * 4096 / 2**30  # vLLM's block: 784 tokens in each of 16 layers
    blocks = plan.cache_gib_per_gpu / block_gib
    limit = int(value_of("--max-num-seqs", plan.flags))
    assert limit * 4 <= blocks < 1024  # vLLM's default would not start
    options = {"gpu": "H100", "tp": 1, "max_model_len": 32768}
    assert value_of("--max-num-seqs", launch.prepare("Qwen3.5-27B", **options).flags) == str(limit)
    assert "--max-num-seqs" in deploy.manifest("Qwen3.5-27B", "lws", **options).text
    assert "--max-num-seqs" not in memory.plan("Qwen3-32B", "H100").flags


def test_a_users_request_limit_stays_and_is_refused_if_too_high():
    def plan_with(limit):
        flags = ["--max-num-seqs", limit]
        return launch.prepare("Qwen3.5-27B", gpu="H100", tp=1, max_model_len=32768, flags=flags)

    assert value_of("--max-num-seqs", plan_with("200").flags) == "200"
    assert plan_with("200").layout.plan.can_start
    assert "Lower that flag" in plan_with("1024").layout.plan.obstacles[0]


@pytest.mark.parametrize(
    ("name", "parser"),
    [
        ("Qwen3-8B", "qwen3"),
        ("Qwen3.5-35B-A3B", "qwen3"),
        ("Qwen3-Next-80B-A3B-Instruct", None),
        ("DeepSeek-R1", "deepseek_r1"),
        ("DeepSeek-V3.2", "deepseek_v3"),
        ("Kimi-K2-Instruct", None),
        ("Kimi-K2.5", "kimi_k2"),
        ("GLM-4.7", "glm45"),
        ("gpt-oss-120b", "openai_gptoss"),
        ("Nemotron-3-Super-120B-A12B", "nemotron_v3"),
        ("Llama-3.1-8B", None),
    ],
)
def test_a_model_that_thinks_gets_its_parser(name, parser):
    assert value_of("--reasoning-parser", memory.plan(name, "H200").flags) == parser
    assert value_of("--reasoning-parser", launch.prepare(name).flags) == parser  # with no GPU
    assert (f'"{parser}"' in deploy.manifest(name, "lws", gpu="H200").text) == bool(parser)


@pytest.mark.parametrize(
    ("name", "template", "parser"),
    [
        ("Qwen3-4B-Thinking-2507", "", "qwen3"),
        ("Qwen3-4B-Instruct-2507", "", None),
        ("DeepSeek-R1-0528-Qwen3-8B", "", "deepseek_r1"),
        ("mine", "{% if add_generation_prompt %}<think>{% endif %}", "qwen3"),
        ("mine", "{{ text.split('</think>') }}{% if add_generation_prompt %}A:{% endif %}", None),
    ],
)
def test_in_one_family_the_name_or_the_template_tells_who_thinks(name, template, parser, tmp_path):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(built_in.built_in_config("Qwen/Qwen3-8B")))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert value_of("--reasoning-parser", memory.plan(folder, "H100").flags) == parser


@pytest.mark.parametrize("own", ["deepseek_r1", ""])
def test_a_users_parser_replaces_ours(own):
    flags = launch.prepare("Qwen3-8B", flags=["--reasoning-parser", own]).flags
    assert flags == ("--reasoning-parser", own)


def test_a_models_own_code_is_trusted_only_by_the_user(capsys):
    plan = memory.plan("Kimi-K2.5", "H200")
    assert "--trust-remote-code" not in plan.command
    assert "--trust-remote-code" in " ".join(plan.notes)
    manifest = deploy.manifest("Kimi-K2.5", "lws", gpu="H200")
    assert "--trust-remote-code" in " ".join(manifest.warnings)
    assert "trust-remote-code" not in cluster.script("Kimi-K2.5", gpu="H200")

    serve = ["serve", "Kimi-K2.5", "--gpu", "H200", "--dry-run"]
    assert main(serve) == 2
    assert "-- --trust-remote-code" in capsys.readouterr().err
    assert main([*serve, "--", "--trust-remote-code"]) == 0
    assert "trust-remote-code" not in capsys.readouterr().err
    assert "trust-remote-code" not in str(memory.plan("DeepSeek-R1", "H200"))


@pytest.mark.parametrize(
    "lines",
    [
        ['vllm_version = "0.15.1"'],
        ['runtime = "apptainer"', 'image = "/images/vllm-openai_v0.15.1.sif"'],
        ['runtime = "apptainer"', 'image_source = "docker://vllm/vllm-openai:v0.15.1"'],
    ],
)
def test_a_site_whose_vllm_is_too_old_says_so(lines, tmp_path, capsys):
    site = site_with(tmp_path, *lines)
    plan = memory.plan("Qwen3.5-27B", site=site)
    assert "0.15 is too old for this model, which needs 0.17" in plan.obstacles[0]
    assert main(["serve", "Qwen3.5-27B", "--site", site, "--dry-run"]) == 2
    assert "too old" in capsys.readouterr().err
    older = launch.prepare("Qwen3-32B", site, quantization="fp8")
    assert older.layout.plan.can_start
    assert value_of("--quantization", older.flags) == "fp8"  # as that release spells it


def test_a_version_must_be_text(tmp_path):
    with pytest.raises(InputError, match="text in quotes"):  # as a number, 0.20 would be 0.2
        memory.plan("Qwen3-8B", site=site_with(tmp_path, "vllm_version = 0.20"))


def test_a_time_limit_that_loading_nearly_fills_gets_a_note():
    def notes(**options):
        return " ".join(launch.prepare("DeepSeek-R1", gpu="H100", nodes=4, **options).notes)

    assert "Ask for --time 02:30:00" in notes()
    assert "--time" not in notes(time="02:30:00")
