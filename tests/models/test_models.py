"""What MODEL means, and whether its files are here."""

import json
from pathlib import Path

import pytest
from huggingface_hub import constants

from shardlab import InputError, cluster, deploy, hub, memory, models
from shardlab.cli import main
from shardlab.models import built_in, files

QWEN = "Qwen/Qwen3-8B"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "own"))
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)
    return tmp_path / "own"


def put(cache, hub_id):
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    for name in ("model.safetensors", *files.USUAL_FILES):
        (snapshot / name).touch()
    (snapshot / "config.json").write_text(json.dumps(built_in.CONFIGS[QWEN]))
    return snapshot


@pytest.mark.parametrize("name", ["Qwen3-8B", "qwen3-8b", QWEN])
def test_every_command_knows_a_built_in_name(name, own_cache, capsys):
    snapshot = put(own_cache, QWEN)
    assert memory.plan(name, "L4").model == QWEN
    assert f"MODEL={QWEN}" in cluster.script(name, "lumi")
    assert f'"{QWEN}"' in deploy.manifest(name, "lws").text
    assert hub.fetch(name) == snapshot
    assert main(["fetch", name]) == 0
    assert str(snapshot) in capsys.readouterr().out
    assert files.state(models.resolve(name)) == "whole"


def test_batch_looks_for_the_hub_id_of_a_built_in_name(capsys):
    Path("in.txt").write_text("Hello\n")
    assert main(["batch", "in.txt", "out.jsonl", "--model", "Qwen3-8B"]) == 2
    assert f"shardlab fetch {QWEN}" in capsys.readouterr().err


def test_a_folder_comes_before_a_built_in_name(tmp_path):
    Path("Qwen3-8B").mkdir()
    assert models.resolve("Qwen3-8B").name == str(tmp_path / "Qwen3-8B")


def test_an_old_hub_id_without_an_owner_is_still_found(own_cache):
    snapshot = put(own_cache, "gpt2")
    assert hub.fetch("gpt2") == snapshot


@pytest.mark.parametrize("ask", [hub.fetch, memory.describe])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Qwen3-8", "Did you mean Qwen3-8B"),
        ("./gone", "does not exist"),
        ("~nosuchuser/x", "unknown user"),
        ("a/b/c", "owner/name"),
        ("x" * 5000, "Unknown model"),
        ("", "cannot be a model's name"),
        ("a\nb", "cannot be a model's name"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_name_that_means_nothing(ask, name, cause):
    with pytest.raises(InputError, match=cause):
        ask(name)


def test_a_model_in_the_class_folder_is_found_without_a_network(tmp_path, monkeypatch):
    snapshot = put(tmp_path / "shared", "a/b")
    assert files.state(models.resolve("a/b")) == "not cached"
    Path("class.toml").write_text(f'models = "{tmp_path / "shared"}"')
    monkeypatch.setenv("SHARDLAB_SITE", "class.toml")
    assert files.state(models.resolve("a/b")) == "whole"
    assert hub.fetch("a/b") == snapshot
    assert memory.describe("a/b").layers == 36


def test_a_missing_shard_makes_a_model_incomplete(own_cache):
    index = {"weight_map": {"a": "model.safetensors", "b": "model-2.safetensors"}}
    (put(own_cache, "a/b") / "model.safetensors.index.json").write_text(json.dumps(index))
    assert files.state(models.resolve("a/b")) == "incomplete"


@pytest.mark.parametrize(
    "command", ["script Qwen --site lumi", "manifest Qwen --format lws --gpu L4"]
)
def test_a_model_is_described_once(command, monkeypatch):
    Path("Qwen").mkdir()
    Path("Qwen/config.json").write_text(json.dumps(built_in.CONFIGS[QWEN]))
    described = []
    from_config = models.from_config

    def counting(*arguments):
        described.append(arguments[0])
        return from_config(*arguments)

    monkeypatch.setattr(models, "from_config", counting)
    assert main(command.split()) == 0
    assert described == ["Qwen"]
