"""The commands for jobs and lessons, as far as they go without Slurm."""

import json
from pathlib import Path

import pytest

from shardlab import models
from shardlab.cli import main
from shardlab.models import built_in


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", [["script"], ["serve", "--dry-run"]])
def test_the_model_is_described_once(command, monkeypatch):
    Path("model").mkdir()
    config = built_in.CONFIGS[built_in.lookup("Qwen3-8B")]
    Path("model/config.json").write_text(json.dumps(config))
    from_config = models.from_config
    described = []

    def counting(name, *sources):
        described.append(name)
        return from_config(name, *sources)

    monkeypatch.setattr(models, "from_config", counting)
    assert main([*command, "model", "--site", "meluxina", "--replicas", "2"]) == 0
    assert described == ["model"]


def test_a_plan_that_speaks_against_a_job_is_shown_without_its_command(capsys):
    options = ["--site", "meluxina", "--gpus-per-node", "1", "--nodes", "1", "--dry-run"]
    assert main(["serve", "Llama-3.1-70B", *options]) == 2
    errors = capsys.readouterr().err
    assert "GiB of weights" in errors
    assert "vllm serve" not in errors


@pytest.mark.parametrize(
    "arguments",
    [
        ["lessons", "~nosuchuser/x"],
        ["site", "~nosuchuser/x.toml"],
        ["script", "Qwen3-8B", "--site", "~nosuchuser/x.toml"],
        ["script", "~nosuchuser/x", "--site", "meluxina"],
    ],
)
def test_an_unknown_users_home_is_bad_input(arguments, capsys):
    assert main(arguments) == 2
    assert "~nosuchuser/x" in capsys.readouterr().err
    assert list(Path().iterdir()) == []
