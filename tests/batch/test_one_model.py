"""One run has one model, and says which."""

import json
import shutil
from pathlib import Path

import pytest

from shardlab import InputError, ShardlabError, batch, hardware
from shardlab.batch.engines import replicas
from shardlab.batch.request import answered
from shardlab.hardware import Inventory

OLD, NEW = "a" * 40, "b" * 40
CACHED = "/scratch/hub/models--owner--model/snapshots/"


@pytest.fixture(autouse=True)
def prompts(server):
    Path("in.txt").write_text("a\nb\nc\nd")


def run_file():
    return json.loads(Path("out.jsonl.progress/run.json").read_text())


@pytest.mark.parametrize("options", [[], ["--model=stand-in"]])
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("owner/model", "owner/other", "another model (owner/model)"),
        (CACHED + OLD, CACHED + NEW, f"--revision {OLD}"),
        (CACHED + OLD, "owner/other", "another model (owner/model)"),
    ],
)
def test_two_models_under_one_name_never_mix(run, server, options, first, second, cause):
    server.root = first
    assert run("--limit=2", *options) == 0
    server.root = second
    assert run(*options) == 2
    assert cause in run.printed
    assert len(server.seen) == 2
    server.root = first.replace("/scratch", "/another/cache")
    assert run(*options) == 0


@pytest.mark.parametrize("later", [None, "owner/model"])
def test_a_server_that_shows_less_than_the_first_one_is_refused(run, server, later):
    server.root = CACHED + OLD
    assert run("--limit=2") == 0
    server.root = later
    assert run() == 2
    assert "does not show" in run.printed


def test_earlier_answers_are_not_credited_to_a_model_that_is_known_only_later(run, server):
    server.root = None
    assert run("--limit=2") == 0
    server.root = "owner/other"
    assert run("--limit=2") == 0
    assert "owner/other" not in run.printed
    assert run() == 0
    assert "first 2 answers" in run.printed


def test_overwrite_starts_again_also_when_the_output_was_moved_away(run, server):
    assert run() == 0
    Path("out.jsonl").rename("before.jsonl")
    assert run("--overwrite") == 0
    assert len(server.seen) == 8


def test_a_served_folder_is_known_by_its_files(run, server):
    folder = Path("tuned").absolute()
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_text("first")
    server.root = str(folder)
    assert run("--limit=1") == 0
    server.root = str(shutil.copytree(folder, folder.with_name("copy")))
    assert run("--limit=2") == 0
    Path(server.root, "model.safetensors").write_text("trained again")
    assert run() == 2
    assert "another" in run.printed


def test_a_server_that_is_replaced_during_a_run_is_refused(run, server):
    def replaced(prompt):
        if prompt == "c":
            server.root = "owner/other"
            return "hang up"
        return None

    server.fault = replaced
    assert run("--concurrency=1") == 2
    assert "another model" in run.printed
    assert [request["text"] for request in server.seen] == ["a", "b", "c"]


def test_a_server_that_cannot_list_its_models_still_answers(run, server, monkeypatch):
    monkeypatch.delattr(server.RequestHandlerClass, "do_GET")
    assert run("--model=any") == 0
    assert "any (revision not known)" in run.printed


def test_the_summary_has_what_a_methods_section_needs(server):
    server.root = CACHED + OLD
    options = {"server": server.server_address, "temperature": 0.7, "top_p": 0.9, "seed": 5}
    batch.run("in.txt", "out.jsonl", limit=2, **options)
    server.version = "0.33.0"
    summary = batch.run("in.txt", "out.jsonl", **options)
    assert run_file()["revision"] == summary.methods.revision == OLD
    for words in (
        "owner/model",
        OLD,
        "vLLM 0.32.0 and vLLM 0.33.0",
        "temperature 0.7",
        "top-p 0.9",
    ):
        assert words in str(summary)
    server.version = "0.34.0"  # which answers nothing
    assert "0.34" not in str(batch.run("in.txt", "out.jsonl", **options))


def test_a_revision_that_the_server_does_not_have_is_refused(run, server):
    assert run(f"--revision={OLD}") == 2
    server.root = CACHED + NEW
    assert run(f"--revision={OLD}") == 2
    assert f"serves revision {NEW}" in run.printed
    assert run(f"--revision={NEW}") == 0


def test_no_sampling_setting_is_left_to_the_checkpoint(run, server):
    assert run("--temperature=1", "--top-p=0.5", "--limit=1") == 0
    neutral = {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
    assert server.seen[0].items() >= (neutral | {"top_p": 0.5}).items()


def test_a_server_without_those_settings_does_not_get_them(run, server):
    def like_openai(prompt):
        unknown = [name for name in ("top_k", "min_p") if name in server.seen[-1]]
        return unknown and (400, {"error": f"Unrecognized request argument: {unknown[0]}"})

    server.fault = like_openai
    assert run("--concurrency=1") == 0
    assert len(server.seen) == 2 + 4
    assert server.seen[-1]["repetition_penalty"] == 1
    assert run("--temperature=1", "--top-k=5", output="own.jsonl") == 1
    assert "top_k" in run.rows[0]["error"]


def test_an_error_that_quotes_the_request_switches_no_setting_off(run, server):
    server.fault = lambda prompt: prompt == "a" and (400, {"error": str(server.seen[-1])})
    assert run("--concurrency=1") == 1
    assert server.seen[-1]["top_k"] == -1


@pytest.fixture
def cache(monkeypatch):
    """Two commits of a model, and engines that answer with the commit and the engine's name."""
    from huggingface_hub import constants

    repository = Path("hub/models--owner--model").absolute()
    for commit in (OLD, NEW):
        folder = repository / "snapshots" / commit
        folder.mkdir(parents=True)
        for name in ("config", "tokenizer", "tokenizer_config", "generation_config"):
            (folder / f"{name}.json").write_text("{}")
        (folder / "model.safetensors").write_text(commit)
    (repository / "refs").mkdir()
    for branch in ("main", "v1"):
        (repository / "refs" / branch).write_text(OLD)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))

    def answers(started, requests, log, notify, on_ready):
        (replica,) = started
        if replica.engine == "vllm" and Path("broken").exists():
            raise replicas.EngineStopped("No C compiler")
        on_ready({"software": [f"{replica.engine} 1.0"], "number_type": replica.dtype})
        text = f"{Path(replica.folder).name} {replica.engine} {replica.dtype}"
        yield from (answered(request.row, text, "stop", 1, 1) for request in requests)

    monkeypatch.setattr(replicas, "answers", answers)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return repository


def responses():
    return {json.loads(line)["response"] for line in Path("out.jsonl").read_text().splitlines()}


@pytest.mark.parametrize("branch", [None, "main", "v1"])
def test_a_resumed_run_keeps_its_commit_when_the_branch_has_moved(cache, branch):
    options = {"model": "owner/model", "dtype": "float32", "revision": branch}
    batch.run("in.txt", "out.jsonl", limit=2, **options)
    (cache / "refs" / (branch or "main")).write_text(NEW)
    summary = batch.run("in.txt", "out.jsonl", **options)
    assert (summary.resumed, responses()) == (2, {f"{OLD} transformers float32"})
    for words in ("owner/model", f"revision {OLD}", "transformers 1.0", "float32"):
        assert words in str(summary)
    with pytest.raises(InputError, match=f"--revision {OLD}"):
        batch.run("in.txt", "out.jsonl", **options | {"revision": NEW})
    batch.run("in.txt", "out.jsonl", overwrite=True, **options)
    assert (run_file()["revision"], responses()) == (NEW, {f"{NEW} transformers float32"})


def test_a_resumed_run_whose_commit_is_gone_says_how_to_get_it(cache):
    batch.run("in.txt", "out.jsonl", model="owner/model", limit=2)
    (cache / "refs/main").write_text(NEW)
    shutil.rmtree(cache / "snapshots" / OLD)
    with pytest.raises(InputError, match=f"shardlab fetch owner/model --revision {OLD}"):
        batch.run("in.txt", "out.jsonl", model="owner/model")


def test_a_resumed_run_keeps_its_engine_and_number_type_on_another_machine(cache, monkeypatch):
    for limit, engine, has_bfloat16 in ((2, "vllm", True), (None, "auto", False)):
        machine = Inventory(2, 16, cpu_native_bf16=has_bfloat16)
        monkeypatch.setattr(hardware, "machine", lambda machine=machine: machine)
        batch.run("in.txt", "out.jsonl", model="owner/model", engine=engine, limit=limit)
    assert responses() == {f"{OLD} vllm bfloat16"}


def test_transformers_takes_over_if_a_vllm_that_nobody_asked_for_does_not_start(
    cache, save_model, monkeypatch, capsys
):
    save_model("SmolLM2-135M-Instruct")
    shutil.copy("model/config.json", cache / "snapshots" / OLD)
    Path("in.txt").write_text("Enough rows to pay for vLLM's start.\n" * 2000)
    Path("broken").touch()
    with pytest.raises(ShardlabError, match="No C compiler"):
        batch.run("in.txt", "out.jsonl", model="owner/model", engine="vllm")
    monkeypatch.setattr(hardware, "machine", lambda: Inventory(2, 16))
    summary = batch.run("in.txt", "out.jsonl", model="owner/model", dtype="float32")
    assert responses() == {f"{OLD} transformers float32"}
    assert summary.methods.software == ("transformers 1.0",)
    assert "vLLM did not start" in capsys.readouterr().err
