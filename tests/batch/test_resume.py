"""Nothing lost, nothing doubled, nothing mixed."""

import errno
import fcntl
import json
import resource
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

from shardlab.batch.progress import locks

PROMPTS = [f"row {number}" for number in range(60)]


@pytest.fixture
def command(server):
    Path("in.txt").write_text("\n".join(PROMPTS))
    options = ["--server", server.server_address, "--concurrency=4"]
    return ["shardlab", "batch", "in.txt", "out.jsonl", *options]


def allow_interrupts():
    """A process that a background shell starts ignores SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def halfway(server, command, eventually):
    """A run that has saved 30 answers, and waits for the next four."""
    go_on = threading.Event()

    def hold_second_half(prompt):
        if PROMPTS.index(prompt) >= 30:
            go_on.wait(60)

    server.fault = hold_second_half
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts
    ) as process:
        eventually(lambda: len(server.seen) == 34)
        yield process, go_on
        go_on.set()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_the_same_command_carries_on(run, server, halfway, how):
    process, go_on = halfway
    process.send_signal(how)
    _, errors = process.communicate()
    assert ("same command carries on" in errors) == (how != signal.SIGKILL)
    assert process.returncode != 0
    assert not Path("out.jsonl").exists()
    go_on.set()
    with Path("out.jsonl.progress/0-of-1.jsonl").open("ab") as file:
        file.write(b'\0\0\n{"row": 31, "response": "torn')
    assert run() == 0
    assert run.responses == PROMPTS
    counts = Counter(request["text"] for request in server.seen)
    repeated = [text for text, count in counts.items() if count > 1]
    assert sorted(repeated) == PROMPTS[30:34]


@pytest.mark.parametrize("options", [[], ["--overwrite"], ["--shard=1/2"]])
def test_two_runs_cannot_write_one_output(run, halfway, options):
    process, go_on = halfway
    assert run(*options) == 2
    assert "Another run is writing" in run.printed
    go_on.set()
    assert process.wait() == 0


def test_a_shard_with_other_settings_is_refused_even_before_the_first_answer(
    run, server, command, eventually
):
    go_on = threading.Event()

    def hold(prompt):
        go_on.wait(60)

    server.fault = hold
    with subprocess.Popen([*command, "--shard=0/2", "--quiet"]):
        eventually(lambda: server.seen)
        status = run("--shard=1/2", "--system=Hush")
        go_on.set()
    assert status == 2
    assert "system null" in run.printed


def test_the_lock_holds_where_the_file_system_has_no_flock(run, halfway, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "LEASE_WAIT_S", 0.2)
    assert run() == 2
    assert "Another run is writing" in run.printed


@pytest.mark.parametrize(
    ("free_bytes", "max_requests"),
    [
        pytest.param(9000, 64, id="while saving answers"),
        pytest.param(15000, 60, id="while writing the output"),
    ],
)
def test_a_full_disk(run, server, command, free_bytes, max_requests):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, free_bytes))

    prompts = [prompt + "." * 100 for prompt in PROMPTS]  # so the output is the largest file
    Path("in.txt").write_text("\n".join(prompts))
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 1
    assert not Path("out.jsonl").exists()
    assert "make room" in done.stderr.splitlines()[-1]
    assert run() == 0
    assert run.responses == prompts
    assert len(server.seen) <= max_requests


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model=other"], "another model"),
        (["--max-new-tokens=9"], "max_tokens 256, not 9"),
        (["--system=Hush"], "system null"),
        (["--format=paragraphs"], "another input"),
    ],
)
def test_other_answers_are_never_mixed_in(run, command, options, cause):
    assert run("--limit=5") == 0
    before = Path("out.jsonl").read_bytes()
    assert run(*options) == 2
    assert cause in run.printed
    assert Path("out.jsonl").read_bytes() == before
    assert run(*options, "--overwrite") == 0
    assert "earlier run" not in run.printed


def test_a_file_that_we_did_not_write_is_never_replaced(run, server, command):
    Path("out.jsonl").write_text("mine")
    assert run() == 2
    assert Path("out.jsonl").read_text() == "mine"
    assert run("--overwrite") == run() == 0
    assert Path("out.jsonl.progress/set-aside-1/out.jsonl").read_text() == "mine"
    assert len(server.seen) == 60
    Path("out.jsonl").write_text("my notes")
    assert run() == 2
    assert Path("out.jsonl").read_text() == "my notes"
    assert "has been changed" in run.printed


def test_an_interrupted_overwrite_carries_on_too(run, server, command):
    assert run() == 0
    server.fault = {"row 20": (401, "")}.get
    again = ["--overwrite", "--system=Hush", "--concurrency=1"]
    assert run(*again) == 2
    assert not Path("out.jsonl").exists()
    server.fault = lambda prompt: None
    assert run(*again) == 0
    assert run.responses == PROMPTS
    assert len(server.seen) == 121


def test_shards_merge_even_if_their_number_changes(run, server, command):
    assert run("--shard=1/4") == 0
    assert run.rows is None
    shards = [subprocess.Popen([*command, f"--shard={index}/3", "--quiet"]) for index in range(3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["response"] for line in lines] == PROMPTS
    assert len(server.seen) == 60


def test_progress_in_format_1_still_opens(run, server):
    Path("in.txt").write_text("a\nb\n")
    folder = Path("out.jsonl.progress")
    folder.mkdir()
    identity = {
        "format": 1,
        "input": "9ed9578d1c5cceca1020efb99d4cf752dfe4035736e799fb8cb39c651c755d4c",
        "engine": "server",
        "model": "stand-in",
        "raw": False,
        "max_tokens": 256,
        "temperature": 0.0,
        "column": None,
        "template": None,
        "system": None,
        "system_column": None,
    }
    (folder / "run.json").write_text(json.dumps(identity))
    (folder / "0-of-1.jsonl").write_text(
        '{"row": 1, "response": "kept", "finish_reason": "stop"}\n'
    )
    assert run() == 0
    assert run.responses == ["a", "kept"]
