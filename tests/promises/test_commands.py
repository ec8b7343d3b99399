"""Scripts that call the released commands get the same exit statuses and JSON fields."""

import json
import subprocess
from pathlib import Path

import pytest

from shardlab.cli import main


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("plan Qwen3-8B --gpu H100", 0),
        ("plan Llama-3.1-405B --gpu T4 --gpus 1", 0),
        ("plan Qwen3-8B --gpu banana", 2),
        ("plan Qwen3-8B --no-such-flag", 2),
        ("site", 0),
        ("site nowhere", 2),
        ("script Qwen3-8B --site lumi", 0),
        ("script Llama-3.1-405B-FP8 --site meluxina --nodes 3", 0),
        ("serve Llama-3.1-405B-FP8 --site meluxina --nodes 3 --dry-run", 2),
        ("serve Llama-3.1-405B-FP8 --site meluxina --nodes 3 --dry-run --force", 0),
        ("manifest Qwen3-8B --format lws", 0),
        ("manifest Qwen3-8B --format lws --gpu-memory 40", 0),
        ("manifest Qwen3-32B --format lws --gpu L4 --tp 1", 2),
        ("explain missing.log", 2),
        ("batch missing.csv out.csv --model a/b", 2),
        ("chat --server missing.sock", 2),
        ("lessons course", 0),
        ("status", 0),
        ("stop", 0),
        ("stop 5 --all", 0),
        ("tunnel", 2),
        ("practice status", 0),
    ],
)
def test_exit_statuses(command, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert main(command.split()) == status


def test_a_server_that_refuses_a_row_gives_status_1(stand_in_server):
    Path("in.txt").write_text("refuse\n")
    assert main(["batch", "in.txt", "out.jsonl", "--server", str(stand_in_server)]) == 1


def test_chat_takes_the_server_if_a_job_is_named_too(stand_in_server):
    command = ["shardlab", "chat", "5", "--server", stand_in_server]
    done = subprocess.run(command, input="hello\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1 messages. hello\n")
    assert "not with job 5" in done.stderr


def types_printed(capsys, command, within=None):
    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    fields = printed[within][0] if within else printed
    return {name: type(value) for name, value in fields.items()}


def test_the_json_of_plan(capsys):
    released = {
        str: "model gpu engine precision verdict command",
        int: "tp pp replicas nodes max_model_len kv_tokens",
        float: "gpu_memory_gib budget_gib_per_gpu weights_gib weights_gib_per_gpu requests "
        "overhead_gib_per_gpu cache_gib_per_gpu request_gib_per_gpu ceiling_tokens_per_s",
        bool: "can_start",
        dict: "overhead_parts_gib",
        list: "notes remedies flags",
    }
    expected = {name: kind for kind, names in released.items() for name in names.split()}
    assert types_printed(capsys, ["plan", "Qwen3-8B", "--gpu", "H100"]).items() >= expected.items()


def test_the_json_of_doctor(capsys):
    expected = dict.fromkeys(["name", "status", "found", "fix"], str)
    assert types_printed(capsys, ["doctor"], "checks").items() >= expected.items()


def test_the_json_of_explain(capsys, tmp_path):
    (tmp_path / "a.log").write_text("CUDA out of memory\n")
    expected = dict.fromkeys(["text", "cause", "fix", "title", "process"], str)
    expected |= {"line": int, "follows": bool}
    printed = types_printed(capsys, ["explain", str(tmp_path / "a.log")], "findings")
    assert printed.items() >= expected.items()
