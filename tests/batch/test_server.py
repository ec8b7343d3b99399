"""What is sent to a server, what is made of its replies, and what is written."""

import csv
import json
import threading
from pathlib import Path

import pytest

from shardlab import batch
from shardlab.cli import main


def test_settings_reach_the_server_and_the_default_is_greedy(run, server):
    Path("in.txt").write_text("a\nb\n")
    assert run("--limit=1") == 0
    assert server.seen[0]["model"] == "stand-in"
    assert server.seen[0]["temperature"] == 0
    assert run.rows == [
        {
            "prompt": "a",
            "response": "a",
            "finish_reason": "stop",
            "prompt_tokens": 3,
            "completion_tokens": 2,
        }
    ]

    Path("schema.json").write_text('{"type": "object"}')
    server.fault = lambda prompt: (200, {"choices": [{"message": {"content": "{}"}}]})
    sampling = ["--temperature=0.5", "--top-p=0.9", "--seed=7", "--stop=END", "--max-new-tokens=9"]
    others = ["--system=Hush", "--json-schema=schema.json", "--concurrency=1"]
    assert run(*sampling, *others, output="sampled.jsonl") == 0
    sent = server.seen[-1]
    expected = {"temperature": 0.5, "top_p": 0.9, "seed": 8, "stop": ["END"], "max_tokens": 9}
    assert {name: sent[name] for name in expected} == expected
    assert sent["messages"] == [
        {"role": "system", "content": "Hush"},
        {"role": "user", "content": "b"},
    ]
    assert sent["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_openai_batch_lines_keep_their_own_settings(run, server):
    chat = {
        "messages": [{"role": "user", "content": "a"}],
        "max_completion_tokens": 5,
        "logit_bias": {"1": 2},
    }
    bodies = {
        "/v1/chat/completions": chat,
        "/v1/completions": {"prompt": "b"},
        "/v1/embeddings": {"input": "c"},
    }
    lines = [
        {"custom_id": url, "method": "POST", "url": url, "body": body}
        for url, body in bodies.items()
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert run("--concurrency=1", source="in.jsonl") == 1
    assert [sent["path"] for sent in server.seen] == ["/v1/chat/completions", "/v1/completions"]
    assert [sent["max_tokens"] for sent in server.seen] == [5, 256]
    assert server.seen[0]["logit_bias"] == {"1": 2}
    assert [row["custom_id"] for row in run.rows] == list(bodies)
    assert "not /v1/embeddings" in run.rows[2]["error"]


def test_order_is_kept_and_concurrency_bounded(run, server):
    Path("in.txt").write_text("\n".join(map(str, range(40))))
    together = threading.Barrier(4, timeout=30)
    in_progress = set()
    counts = []

    def four_at_once(prompt):
        in_progress.add(prompt)
        counts.append(len(in_progress))
        together.wait()
        in_progress.remove(prompt)

    server.fault = four_at_once
    assert run("--concurrency=4") == 0
    assert max(counts) == 4
    assert run.responses == list(map(str, range(40)))


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        ((429, "busy"), 3),
        ((503, "busy"), 3),
        ("hang up", 3),
        ((200, "<html>"), 3),
        ((200, {"choices": [{"text": "half", "finish_reason": "abort"}]}), 3),
        ((400, {"error": "long"}), 1),
    ],
)
def test_a_failing_row_is_retried_by_its_status_while_the_rest_go_on(run, server, fault, tries):
    Path("in.txt").write_text("a\nbad\nc\n")
    server.fault = {"bad": fault}.get
    assert run("--retries=2") == 1
    assert ["response" in row for row in run.rows] == [True, False, True]
    assert ["error" in row for row in run.rows] == [False, True, False]
    assert len(server.seen) == 2 + tries
    assert "1 failed" in run.printed

    server.fault = lambda prompt: None
    assert run() == 0
    assert run.responses == ["a", "bad", "c"]
    assert len(server.seen) == 3 + tries


@pytest.mark.parametrize(
    ("retry_after", "wait_s"), [("41", 41), ("Fri, 01 Jan 2100 00:00:00 GMT", 300)]
)
def test_retry_after_is_obeyed_up_to_a_limit(run, server, monkeypatch, retry_after, wait_s):
    Path("in.txt").write_text("a")
    faults = iter([(429, "", {"Retry-After": retry_after})])
    server.fault = lambda prompt: next(faults, None)
    skipped_waits = []
    real_wait = threading.Event.wait

    def wait(event, timeout=None):
        if timeout != wait_s:
            return real_wait(event, timeout)
        skipped_waits.append(timeout)
        return False

    monkeypatch.setattr(threading.Event, "wait", wait)
    assert run() == 0
    assert skipped_waits == [wait_s]


@pytest.mark.parametrize(
    ("status", "exit_status", "cause"),
    [(401, 2, "VLLM_API_KEY"), (404, 2, "name"), (500, 1, "keeps")],
)
def test_a_fault_of_the_server_stops_the_run_and_never_shows_the_key(
    run, server, monkeypatch, status, exit_status, cause
):
    monkeypatch.setenv("VLLM_API_KEY", "s3cret-key")
    Path("in.txt").write_text("a\n" * 500)
    server.fault = lambda prompt: (status, {"error": {"message": "s3cret-key is no good"}})
    assert run("--concurrency=2", "--retries=1") == exit_status
    assert cause in run.printed.splitlines()[-1]
    assert len(server.seen) < 50
    assert server.seen[0]["key"] == "Bearer s3cret-key"
    assert "s3cret" not in run.printed
    for path in Path().glob("*.progress/*"):
        assert "s3cret" not in path.read_text()


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", "http://127.0.0.1:{}/v1/", "http://localhost:{}/v1/chat/completions"]
)
def test_any_usual_address_and_no_proxy_for_it(tcp_server, monkeypatch, form):
    # Through a proxy, the path would arrive as a whole URL.
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{tcp_server.server_address[1]}")
    monkeypatch.setenv("no_proxy", "")
    Path("in.txt").write_text("a")
    address = form.format(tcp_server.server_address[1])
    summary = batch.run("in.txt", "new/out.jsonl", server=address, quiet=True)
    assert (summary.answered, summary.failed, summary.completion_tokens) == (1, 0, 2)
    assert tcp_server.seen[0]["path"] == "/v1/chat/completions"


def test_text_never_becomes_a_formula_and_the_inputs_columns_survive(run):
    texts = ["=1+1", " @SUM(A1)", "-2+3", "\t=cmd", "-5", "two\nlines\u2028é"]
    records = [{"prompt": text, "response": "mine", "=x": [1]} for text in texts]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert run(source="in.jsonl", output="out.csv") == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    safe = [f"'{text}" for text in texts[:4]] + texts[4:]
    assert [row["response"] for row in rows] == [row["prompt"] for row in rows] == safe
    assert (rows[0]["input_response"], rows[0]["'=x"]) == ("mine", "[1]")
    assert run(source="in.jsonl") == 0
    assert run.responses == texts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.txt out.jsonl", "--model"),
        ("in.txt out.xls --model m", ".jsonl, .csv"),
        ("in.csv in.csv --model m --overwrite", "is the input"),
        ("in.txt out.csv --model m --engine transformers --tp 2", "needs vLLM"),
        ("in.txt out.csv --model m --engine vllm --quantization nf4", "fp8"),
        ("in.txt out.csv --model m --shard 4/4", "K below N"),
        ("in.txt out.csv --model m --temperature nan", "temperature"),
        ("in.txt out.csv --model m --max-new-tokens 0", "above 0"),
        ("in.txt out.csv --model .", "no config.json"),
        ("in.txt out.csv --server gone.sock", "no socket"),
        ("in.txt out.csv --server http://me:pw@127.0.0.1:1", "without a password"),
    ],
)
def test_bad_options(server, capsys, arguments, cause):
    for name in ("in.txt", "in.csv"):
        Path(name).write_text("prompt\na\n")
    assert main(["batch", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        "~nosuchuser/x out.csv --model m",
        "in.txt ~nosuchuser/x.csv --model m",
        "in.txt out.csv --model ~nosuchuser/x",
        "in.txt out.csv --server ~nosuchuser/x",
        "in.txt out.csv --model m --engine vllm --json-schema ~nosuchuser/x",
    ],
)
def test_an_unknown_users_folder_is_refused_and_not_made(server, capsys, arguments):
    Path("in.txt").write_text("a\n")
    assert main(["batch", *arguments.split()]) == 2
    assert "~nosuchuser/x" in capsys.readouterr().err.splitlines()[-1]
    assert list(Path().iterdir()) == [Path("in.txt")]


def test_an_endless_timeout_is_a_very_long_one(run):
    Path("in.txt").write_text("Hello\n")
    assert run("--timeout", "nan") == 2
    assert run("--timeout", "inf") == 0
