"""Programs written against release 6cb2f68 keep working. Never edit its folder."""

import inspect
import json
import runpy
import subprocess
from pathlib import Path

import pytest

from shardlab.cli import main

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "6cb2f68/surface.json").read_text())
SURFACE = runpy.run_path(str(HERE / "surface.py"))
PYTHON_NAMES = SURFACE["python_names"]()


def positional(parameters):
    return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]


def test_every_name_and_flag_is_still_there():
    assert RELEASED.keys() - PYTHON_NAMES.keys() - SURFACE["command_line"]().keys() == set()


def test_every_flag_takes_what_it_took_and_no_new_one_is_required():
    for flag, (values, required) in SURFACE["command_line"]().items():
        if flag in RELEASED:
            assert [values, required] == RELEASED[flag], flag
        elif any(name.startswith(flag.split()[0] + " ") for name in RELEASED):
            assert not required, flag


@pytest.mark.parametrize("name", [name for name in RELEASED if " " not in name and RELEASED[name]])
def test_every_call_still_binds(name):
    before, now = RELEASED[name], PYTHON_NAMES[name]
    assert positional(now)[: len(positional(before))] == positional(before)
    assert [parameter for parameter in before if parameter not in now] == []
    for parameter, kind, default in now:
        is_new = [parameter, kind, default] not in before
        assert not is_new or default is not None or kind.startswith("VAR_"), parameter


def test_attributes_that_are_set_on_instances(tmp_path):
    from shardlab import cluster, serving

    job = cluster.Job("7", tmp_path / "a.log", {})
    assert (job.id, job.log, job.seconds) == ("7", tmp_path / "a.log", 0)
    connection = cluster.Cluster("slurm", "a/b", ["--x"], {})
    assert (connection.kind, connection.model) == ("slurm", "a/b")
    assert (connection.flags, connection.options) == (["--x"], [])
    server = serving.start(["true"], log=tmp_path / "b.log")
    assert (server.wait(), server.socket, server.log) == (0, None, tmp_path / "b.log")


def test_the_keywords_that_script_passes_on(tmp_path):
    from shardlab import cluster

    assert "options" in inspect.signature(cluster.script).parameters
    text = cluster.script(
        "Qwen3-8B", "leonardo", nodes=1, gpus_per_node=2, tp=1, replicas=2, backend="native",
        max_model_len=2048, dtype="bf16", quantization="fp8", kv_cache_dtype="auto",
        idle_minutes=5, flags=["--seed", "1"], account="p1", partition="a", qos="b",
        reservation="c", gpu="H100", time="30", runtime="apptainer", image=tmp_path / "i.sif",
        venv=None, scratch=tmp_path, fabric="ib7",
    )  # fmt: skip
    for expected in ("--account=p1", "--reservation=c", "--time=30", "i.sif", "ib7", "--seed 1"):
        assert expected in text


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
