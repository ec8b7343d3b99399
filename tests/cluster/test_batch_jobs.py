"""`shardlab batch --site`. Lesson 11 runs it with the real vLLM too."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from shardlab import cluster, hub
from shardlab.cli import main

PROMPTS = [f"row {number}" for number in range(30)]
TEMPLATE = "-$(touch ran) `a` \"b\" 'c' \\d\n#SBATCH {prompt}"


@pytest.fixture
def shardlab(site_file, tmp_path, monkeypatch, capsys):
    """Runs a command, and returns its exit status and all that it printed."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("in.txt").write_text("\n".join(PROMPTS))

    def run(*words):
        status = main(list(words))
        run.out, errors = capsys.readouterr()
        return status, run.out + errors

    return run


def batch_at(site, *options, model="model"):
    return ["batch", "in.txt", "out.jsonl", "--model", model, "--site", site, *options]


def test_a_dry_run_prints_the_script_that_serve_would_use_and_changes_nothing(shardlab):
    options = ["--account=p1", "--max-model-len=4096", "--array=8", f"--template={TEMPLATE}"]
    flags = ["--", "--max-num-seqs", "64"]
    status, printed = shardlab(
        *batch_at("leonardo", "--dry-run", *options, *flags, model="Llama-3.3-70B")
    )
    assert status == 0
    assert re.search(r"The array has 8 such jobs: at most 32 GPU-hours", printed)
    served = cluster.script(
        "Llama-3.3-70B", "leonardo", account="p1", max_model_len=4096, flags=flags[1:]
    )
    settings = r"(?m)^(?:#SBATCH --(?:nodes|gres|time|acc|part)| +(?:TP|IMAGE|RUNTIME|--max))\S*.*"
    assert re.findall(settings, shardlab.out) == re.findall(settings, served)
    assert subprocess.run(["shellcheck", "-"], input=shardlab.out, text=True).returncode == 0
    assert not list(Path().glob("out*"))


def test_a_given_limit_counts_even_if_it_equals_the_clients_default(shardlab):
    command = batch_at("leonardo", "--dry-run", model="Qwen3-8B")
    shardlab(*command)
    assert "--concurrency=256" in shardlab.out
    assert "--timeout=" in shardlab.out
    shardlab(*command, "--concurrency=64", "--timeout=600")
    assert not re.search("--(concurrency|timeout)=", shardlab.out)


def test_the_context_is_planned_for_the_longest_row(shardlab):
    for text, context in (("a", 1024), ("a" * 6000, 7168), ("a" * 10**6, 40960)):
        Path("in.txt").write_text(text)
        shardlab(*batch_at("leonardo", "--dry-run", model="Qwen3-8B"))
        assert f"--max-model-len {context}\n" in shardlab.out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--engine transformers", "slurm/batch.sbatch"),
        ("--server a.sock", "in place of --server"),
        ("--shard 0/2", "--array N"),
        ("--array 0", "from 1 to"),
        ("--array 2 --pilot 5", "Leave out --array"),
        ("--max-new-tokens 4096 --max-model-len 2048", "no room for a prompt"),
        ("--template Q7", "names no column"),
        ("--choices a, b", "quotation marks"),
        ("--column missing", "no column"),
        ("--stop a --stop b --stop c --stop d --stop e", "takes 4 at most"),
        ("-- --override-generation-config {}", "own sampling settings"),
        ("--model Llama-3.1-405B --nodes 1", "would fail"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_the_queue(shardlab, options, cause):
    status, printed = shardlab(*batch_at("leonardo", *options.split(), model="Qwen3-8B"))
    assert (status, cause in printed) == (2, True), printed


def test_notes_on_thinking_and_on_copies_name_options_that_work(shardlab):
    command = batch_at("leonardo", "--dry-run", "--nodes=2", model="Qwen3-8B")
    _, printed = shardlab(*command)
    assert "--thinking off" in printed
    assert "add: --replicas 8" in printed
    status, printed = shardlab(*command, "--thinking=off", "--replicas=8", "--account=p1")
    assert (status, "Note:" in printed, "REPLICAS=8" in printed) == (0, False, True)


def test_a_reasoning_model_is_checked_before_the_queue(shardlab):
    command = batch_at("leonardo", "--dry-run", "--choices=a,b", model="gpt-oss-20b")
    assert "--thinking off" not in str(shardlab(*command))
    status, *printed = shardlab(*command, "--thinking=off")
    assert status == 2
    assert "always thinks" in str(printed)

    limits = ["--choices=a,b", "--max-new-tokens=4000", "--max-model-len=2048"]
    command = batch_at("leonardo", "--dry-run", *limits, model="Qwen3-8B")
    assert shardlab(*command)[0] == 2
    assert shardlab(*command, "--thinking=off")[0] == 0


def test_the_variable_alone_submits_nothing(shardlab, stand_in_server, monkeypatch):
    monkeypatch.setenv("SHARDLAB_SITE", "leonardo")
    Path("in.txt").write_text("a")
    status, printed = shardlab("batch", "in.txt", "out.jsonl", "--server", str(stand_in_server))
    assert (status, "1 of 1 rows answered" in printed) == (0, True)


@pytest.fixture
def site(site_file, root):
    return site_file(stand_in=False, also=[f'PATH="{root}/tests/cluster/stand_in:$PATH"'])


@pytest.fixture
def until_ended(shardlab, practice, monkeypatch, eventually):
    """Jobs go to this file's practice cluster. Gives a function that returns the last status."""
    for name, value in practice.environment(os.environ).items():
        monkeypatch.setenv(name, value)
    yield lambda seconds=120: eventually(
        lambda: "has ended" in shardlab("status")[1] and shardlab.out, seconds
    )
    subprocess.run(["scancel", "--me"], check=True)
    eventually(lambda: not subprocess.check_output(["squeue", "--noheader"]))


def responses():
    return [json.loads(line)["response"] for line in Path("out.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_a_pilot_and_then_an_array_on_two_nodes_each(shardlab, site, until_ended):
    command = batch_at(site, f"--template={TEMPLATE}", "--nodes=2")
    assert shardlab(*command, "--pilot=6")[0] == 0
    assert "All 6 rows are done" in until_ended()
    (log,) = Path().glob("batch-*.log")
    assert re.search(r"All 30 rows would take about .* on 2 GPUs", log.read_text())

    status, printed = shardlab(*command, "--array=3")
    assert re.search(r"(?s)24 of 30 rows are to do. At the measured speed.*Submitted job", printed)
    assert "All 30 rows are done" in until_ended()
    assert responses() == [f"1 messages. {TEMPLATE.format(prompt=one)}" for one in PROMPTS]
    assert not Path("ran").exists()
    status, printed = shardlab(*command)
    assert (status, "nothing was submitted" in printed) == (0, True)
    assert shardlab(*command, "--thinking=off", "--dry-run")[0] == 2

    folder = Path.cwd()
    moved = folder.rename(folder.with_name("moved"))
    assert "has ended" not in shardlab("status")[1], "a job whose folder is gone is not reported"
    moved.rename(folder)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["warning", "stop"])
def test_a_job_that_is_stopped_keeps_its_answers_and_the_same_command_continues(
    shardlab, site, until_ended, eventually, monkeypatch, how
):
    command = batch_at(site, "--concurrency=1")
    monkeypatch.setenv("STAND_IN", "slow-answers")
    job = re.search(r"Submitted job (\d+)", shardlab(*command)[1])[1]
    progress = r"answering\n.*\n +[1-9]\d* of 30 rows done, [\d.]+ a second, about \d+ s left"
    eventually(lambda: re.search(progress, shardlab("status")[1]))
    assert f"Job {job} is already writing" in shardlab(*command)[1]
    if how == "stop":
        assert "is cancelled" in shardlab("stop", job)[1]
    else:
        subprocess.run(["scancel", "--batch", "--signal=USR1", job], check=True)
    ending = until_ended()
    assert ("near its time limit" if how == "warning" else "was cancelled") in ending
    saved = Path("out.jsonl.progress/0-of-1.jsonl").read_text()
    assert "error" not in saved
    assert f"{saved.count(chr(10))} of 30 rows done" in ending

    monkeypatch.delenv("STAND_IN")
    assert shardlab(*command)[0] == 0
    until_ended()
    assert responses() == [f"1 messages. {one}" for one in PROMPTS]
    assert Path("out.jsonl.progress/0-of-1.jsonl").read_text().count("\n") == 30


@pytest.mark.slow
def test_a_resumed_job_serves_the_commit_with_which_the_run_began(
    shardlab, site, until_ended, monkeypatch
):
    old, new = "a" * 40, "b" * 40
    repository = Path("hub/models--owner--model").absolute()
    for commit in (old, new):
        shutil.copytree("model", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(old)
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))
    Path("rank0.says").write_text(
        "Initializing a V1 LLM engine (v0.32.0) with config: model='m', dtype=torch.bfloat16, "
        "quantization=awq_marlin, quantization_config=None, kv_cache_dtype=auto"
    )
    command = batch_at(site, model="owner/model")
    assert shardlab(*command, "--pilot=3")[0] == 0
    until_ended()
    assert json.loads(Path("out.jsonl.progress/run.json").read_text())["revision"] == old

    (repository / "refs/main").write_text(new)
    for other, cause in (
        (["--revision", new], f"--revision {old}"),
        (["--", "--chat-template", "mine.jinja"], "server_flags"),
    ):
        status, printed = shardlab(*command, *other)
        assert (status, cause in printed) == (2, True), printed
    assert shardlab(*command)[0] == 0
    assert "All 30 rows are done" in until_ended()
    served = " ".join(json.loads(Path("rank0.json").read_text())["arguments"])
    assert f"--revision {old}" in served
    assert "--generation-config vllm" in served
    _, printed = shardlab(*command)
    assert f"owner/model (revision {old})" in printed
    assert "in bfloat16, with awq_marlin weights" in printed

    shutil.rmtree(repository / "snapshots" / old)
    Path("out.jsonl.progress/0-of-1.jsonl").write_text("")
    status, printed = shardlab(*command)
    assert (status, f"--revision {old} ... --fetch" in printed) == (2, True), printed


@pytest.mark.full
def test_slurm_itself_warns_before_the_time_limit(shardlab, site, until_ended, monkeypatch):
    Path("in.txt").write_text("a\n" * 1000)
    monkeypatch.setenv("STAND_IN", "slow-answers")
    assert shardlab(*batch_at(site, "--concurrency=1", "--time=1"))[0] == 0
    assert "near its time limit" in until_ended()


@pytest.mark.full
def test_the_real_vllm_labels_from_a_container_that_lacks_our_package(
    shardlab, site_file, container, vllm_installed, until_ended, root
):
    keys = container(vllm_installed)
    Path("empty").mkdir()
    keys["setup"].append(f'APPTAINER_BIND+=",$PWD/empty:{root}/helpers"')
    Path("in.txt").write_text("The capital of France is\nThe capital of Italy is")
    site = site_file(stand_in=False, **keys)
    command = batch_at(site, "--raw", "--choices=Rome,Paris,Port Moresby", model=hub.SMALL_MODEL)
    status, printed = shardlab(*command)
    assert status == 0, printed
    assert "All 2 rows are done" in until_ended(600)
    assert responses() == ["Paris", "Rome"]
    assert "my image.sif" in next(Path().glob("batch-*.log")).read_text()
