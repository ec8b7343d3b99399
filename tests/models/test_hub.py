"""`shardlab fetch` and `plan` against a small Hub on loopback."""

import json
import os
import subprocess

import pytest

COMMIT = "a" * 40
FILES = dict.fromkeys(
    [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "model.safetensors",
        "big.bin",
    ],
    b"{}",
)


@pytest.fixture
def shardlab(mock_hub):
    mock_hub.publish("a/open", {"main": COMMIT, COMMIT: COMMIT}, lambda commit: FILES)
    env = mock_hub.env | {"HF_TOKEN": "hf_s3cret"}

    def run(*words):
        return subprocess.run(["shardlab", *words], env=env, capture_output=True, text=True)

    return run


def test_fetch_takes_what_is_needed_once_and_mends_an_interrupted_download(
    shardlab, mock_hub, tmp_path
):
    first = shardlab("fetch", "a/open")
    assert first.returncode == 0, first.stderr
    folder = tmp_path / "hub/models--a--open/snapshots" / COMMIT
    assert {path.name for path in folder.iterdir()} == set(FILES) - {"big.bin"}
    mock_hub.requests.clear()
    assert shardlab("fetch", "a/open").stdout == first.stdout
    assert mock_hub.requests == []
    (folder / "model.safetensors").unlink()
    assert shardlab("fetch", "a/open").returncode == 0
    assert (folder / "model.safetensors").exists()


@pytest.mark.parametrize("command", [["fetch"], ["plan", "--gpu", "L4"]])
@pytest.mark.parametrize(
    ("model", "words"),
    [("a/gated", "Accept its terms"), ("a/typo", "spelling"), ("a/b/c", "owner/name")],
)
def test_each_refusal_has_its_own_way_out(shardlab, command, model, words):
    done = shardlab(*command, model)
    assert done.returncode == 2
    assert words in done.stderr.splitlines()[-1]
    assert "s3cret" not in done.stdout + done.stderr


def test_offline_a_copy_that_lacks_one_shard_is_not_called_fetched(shardlab, tmp_path):
    assert shardlab("fetch", "a/open").returncode == 0
    folder = tmp_path / "hub/models--a--open/snapshots" / COMMIT
    weight_map = {"a": "model.safetensors", "b": "second.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    done = subprocess.run(["shardlab", "fetch", "a/open"], env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "HF_HUB_OFFLINE" in done.stderr
