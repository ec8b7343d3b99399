"""Each piece of advice is followed here, and every row and every answer is accounted for."""

import csv
import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest

from shardlab import InputError, batch

PROMPTS = [f"row {number}" for number in range(500)]


def reply(content, reason="stop", **more):
    message = {"content": content, **more}
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    return 200, {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}


@pytest.fixture
def many(server):
    Path("in.txt").write_text("\n".join(PROMPTS[:50]))


def asked_since(server, count):
    return [request["text"] for request in server.seen[count:]]


def test_overwrite_sets_all_answers_aside_each_time_and_they_can_be_had(run, server, many):
    assert run("--limit=5") == 0
    server.fault = {"row 40": (401, "")}.get
    assert run("--concurrency=1") == 2
    server.fault = lambda prompt: None
    assert run("--overwrite", "--quiet") == 0
    assert "40 earlier answers" in run.printed
    first = re.search(r"with this output: (\S+)", run.printed)[1]
    assert run("--limit=5") == run("--overwrite") == 0
    second = re.search(r"with this output: (\S+)", run.printed)[1]

    for output, missing in ((first, PROMPTS[40:50]), (second, [])):
        count = len(server.seen)
        assert run("--concurrency=1", output=output) == 0
        assert run.responses == PROMPTS[:50]
        assert asked_since(server, count) == missing


def test_a_higher_limit_redoes_only_the_rows_that_reached_it(run, server, many):
    def needs_more(prompt):
        limit = server.seen[-1]["max_tokens"]
        if prompt == "row 3" and limit < 600:
            return reply(None, "length", reasoning="Hm")
        return reply("half", "length") if prompt == "row 7" and limit < 300 else None

    server.fault = needs_more
    assert run("--concurrency=1") == 1
    assert run.rows[3]["reasoning"] == "Hm"
    assert "Raise --max-new-tokens" in run.rows[3]["error"]
    assert re.search("1 spent.*thinking", run.printed)
    for limit, status, redone in ((256, 1, []), (512, 1, [3, 7]), (1024, 0, [3]), (2048, 0, [])):
        count = len(server.seen)
        assert run("--concurrency=1", f"--max-new-tokens={limit}") == status
        assert asked_since(server, count) == [PROMPTS[row] for row in redone]
    assert run.responses == PROMPTS[:50]


def test_a_failed_redo_keeps_the_shorter_answer(run, server):
    Path("in.txt").write_text("a")
    server.fault = lambda prompt: reply("half", "length")
    assert run() == 0
    server.fault = lambda prompt: (400, {"error": "too long"})
    assert run("--max-new-tokens=9999") == 1
    assert run.responses == ["half"]
    assert "1 could not be redone" in run.printed
    assert "HTTP 400: too long" in run.printed
    assert "A higher" not in run.printed

    server.fault = lambda prompt: None
    assert run("--max-new-tokens=500") == 0
    assert run.responses == ["a"]


def test_a_lower_limit_cures_a_long_prompt_unless_a_saved_answer_exceeds_it(run, server):
    def context_of_100(prompt):
        limit = server.seen[-1]["max_tokens"]
        if prompt == "long" and limit > 100:
            return 400, {"error": f"{limit} is too many"}
        return None

    Path("in.txt").write_text("short\nlong")
    server.fault = context_of_100
    assert run("--concurrency=1") == 1
    assert run("--max-new-tokens=1") == 2
    assert "an answer of 2 tokens" in run.printed
    assert run("--max-new-tokens=200") == 1
    assert "200 is too many" in run.rows[1]["error"]
    assert run("--max-new-tokens=2") == 0
    assert asked_since(server, 0) == ["short", "long", "long", "long"]


def test_answers_can_be_had_after_their_edited_output_was_set_aside(run, server):
    Path("in.txt").write_text("a")
    assert run() == 0
    Path("out.jsonl").write_text("my notes")
    assert run("--overwrite") == 0
    assert Path("out.jsonl.progress/set-aside-1/out-edited.jsonl").read_text() == "my notes"
    assert run(output=re.search(r"with this output: (\S+)", run.printed)[1]) == 0
    assert run.responses == ["a"]
    assert len(server.seen) == 2


@pytest.mark.parametrize("choices", ['["yes","no"]', "'a, b',c", "Price,Price, cost"])
def test_labels_in_another_syntax_are_refused_with_one_that_works(run, choices):
    Path("in.txt").write_text("a")
    assert run("--choices", choices) == 2
    (advised,) = shlex.split(run.printed.rpartition("--choices ")[2])
    run("--choices", advised)
    assert "'price', 'staff, service', 'other'" in run.printed


@pytest.mark.parametrize("prompt", [["--column=Q7"], ["--template=Label: {Q7}"]])
def test_missing_values_of_r_are_counted_before_any_work(run, prompt):
    Path("in.csv").write_text('"id","Q7"\nNA,"dear"\n2,NA\n3,NA\n4,"NASA"\n')
    assert run(*prompt, source="in.csv") == 0
    assert "2 rows have only NA" in run.printed


@pytest.mark.parametrize(
    "table",
    [
        {"columns": ["Q7"], "index": [0], "data": [["dear"]]},
        {"schema": {"fields": []}, "data": [{"Q7": "dear"}]},
    ],
)
def test_the_other_json_forms_of_pandas_name_the_one_that_works(run, table):
    Path("in.json").write_text(json.dumps(table))
    assert run("--column=Q7", source="in.json") == 2
    assert 'orient="records"' in run.printed


@pytest.mark.parametrize(
    ("text", "is_text"),
    [
        ("=) très bien", True),
        ("= the same as before", True),
        ("=> too dear, 5 euros", True),
        ("=A1", False),
        ("=TODAY()", False),
        ("=(1+2)*3", False),
        ("=price*amount", False),
    ],
)
def test_text_that_a_workbook_holds_as_a_formula_is_text(run, text, is_text):
    workbook = openpyxl.Workbook()
    for cell in ("prompt", text):
        workbook.active.append([cell])
    workbook.save("in.xlsx")
    if is_text:
        assert run(source="in.xlsx") == 0
        assert run.responses == [text]
    else:
        assert run(source="in.xlsx") == 2
        assert "never been calculated" in run.printed


def test_untried_rows_go_first_and_rows_that_fail_again_never_stop_the_run(run, server):
    Path("in.txt").write_text("\n".join(PROMPTS))
    failing = set(PROMPTS[::20])
    server.fault = lambda prompt: (500, "no") if prompt in failing else None
    options = ["--concurrency=1", "--retries=0"]
    assert run(*options, "--limit=450") == 1
    assert run(*options) == 1
    assert asked_since(server, 450) == PROMPTS[450:] + PROMPTS[:450:20]
    assert {row["prompt"] for row in run.rows if "error" in row} == failing


def test_every_row_is_accounted_for(server):
    Path("in.csv").write_text("id,a,b\n1,x,y\n2,,\n,,\n4,x,\n5,bad,y\n6,long,y\n")
    server.fault = {"bad y": (400, "no"), "long y": reply("half", "length")}.get
    for _ in range(2):
        summary = batch.run("in.csv", "out.csv", server=server.server_address, template="{a} {b}")
        counts = (summary.answered, summary.cut_short, summary.skipped, summary.failed)
        assert (summary.rows, *counts, summary.empty_fields) == (6, 3, 1, 2, 1, 1)
        assert "data row 5:" in str(summary)
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == ["1", "2", "", "4", "5", "6"]
    assert [row["finish_reason"] for row in rows] == [
        "stop",
        "skipped",
        "skipped",
        "stop",
        "",
        "length",
    ]
    assert list(rows[0])[3:] == [
        "response",
        "error",
        "finish_reason",
        "prompt_tokens",
        "completion_tokens",
    ]


def test_a_skipped_row_is_no_failure(run):
    Path("in.jsonl").write_text('{"prompt": "a"}\n{"prompt": " "}\n{"id": 3}\n')
    assert run(source="in.jsonl") == 0
    assert re.search(r"(?m)^1 of 3 rows answered, in \d+ s\.$", run.printed)
    assert "Skipped: 2" in run.printed


@pytest.mark.parametrize(
    ("sent", "options", "reasoning", "response"),
    [
        (reply("\n\nYes", reasoning="Hm\n"), [], "Hm", "Yes"),
        (reply("Yes", reasoning_content="Hm"), [], "Hm", "Yes"),
        (reply("<think>\nHm\n</think>\n\nYes"), [], "Hm", "Yes"),
        (reply("Hm</think>Yes"), ["--thinking=on"], "Hm", "Yes"),
        (reply("[THINK]Hm[/THINK]Yes"), [], "Hm", "Yes"),
        (reply("<think>\n\n</think>\nYes"), [], None, "Yes"),
        (reply("Write <think> and </think>."), [], None, "Write <think> and </think>."),
        (reply("<think>Hm", "length"), [], "Hm", None),
        (reply("", "length", reasoning="Hm"), [], "Hm", None),
        (reply("Hm", "length"), ["--thinking=on"], "Hm", None),
        (reply("Ye", "length", reasoning="Hm"), ["--thinking=on"], "Hm", "Ye"),
    ],
)
def test_thinking_is_never_part_of_the_response(run, server, sent, options, reasoning, response):
    Path("in.txt").write_text("a")
    server.fault = lambda prompt: sent
    assert run(*options) == (0 if response else 1)
    (row,) = run.rows
    assert (row.get("reasoning"), row.get("response")) == (reasoning, response)
    assert response or "still reasoning" in row["error"]


def test_the_switch_reaches_the_server_and_ignoring_it_is_reported(run, server):
    Path("in.txt").write_text("a")
    assert run("--thinking=on") == 0
    assert server.seen[-1]["chat_template_kwargs"]["enable_thinking"] is True
    assert "ignores --thinking on" in run.printed
    server.fault = lambda prompt: reply("Yes", reasoning="Hm")
    assert run("--thinking=off") == 2
    assert run("--thinking=off", "--overwrite") == 0
    assert server.seen[-1]["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}
    assert "thinks although" in run.printed


def test_the_inputs_own_reasoning_and_sample_are_kept(run, server):
    Path("in.jsonl").write_text('{"prompt": "a", "reasoning": "mine", "sample": "S1"}')
    assert run(source="in.jsonl") == 0
    assert (run.rows[0]["reasoning"], run.rows[0]["sample"]) == ("mine", "S1")
    server.fault = lambda prompt: reply("Yes", reasoning="Hm")
    assert run("--samples=1", source="in.jsonl", output="b.jsonl") == 0
    kept = {"input_reasoning": "mine", "input_sample": "S1", "reasoning": "Hm", "sample": 0}
    assert run.rows[0].items() >= kept.items()


def test_samples_are_the_same_after_an_interruption_and_in_shards(run, server, many):
    def seed_as_answer(prompt):
        return reply(str(server.seen[-1]["seed"]))

    options = ["--samples=3", "--temperature=1", "--concurrency=1"]
    server.fault = seed_as_answer
    assert run(*options, output="whole.jsonl") == 0
    whole = run.rows
    assert [(row["prompt"], row["sample"]) for row in whole[2:4]] == [("row 0", 2), ("row 1", 0)]
    assert len(set(run.responses)) == 150

    server.fault = lambda prompt: (401, "") if len(server.seen) == 200 else seed_as_answer(prompt)
    assert run(*options) == 2
    assert run(*options, "--shard=0/2") == run(*options, "--shard=1/2") == 0
    assert run.rows == whole
    assert len(server.seen) == 301


def test_a_pilot_is_random_repeatable_and_counts_towards_the_whole(run, server, monkeypatch):
    Path("in.txt").write_text("\n".join(PROMPTS[:200]))
    server.fault = lambda prompt: reply("odd", "length") if int(prompt[4:]) % 2 else reply("even")
    monkeypatch.setenv("SHARDLAB_JOB_GPUS", "4")
    monkeypatch.setenv("SHARDLAB_JOB_START_S", "300")
    pilot = batch.run("in.txt", "out.jsonl", server=server.server_address, pilot=40).pilot
    numbers = [int(text[4:]) for text in asked_since(server, 0)]
    odd = sum(number % 2 for number in numbers)
    assert len(set(numbers)) == 40
    assert min(numbers) < 40 < 160 < max(numbers)
    assert (pilot.counts, pilot.cut_short_share) == ({"'odd'": odd, "'even'": 40 - odd}, odd / 40)
    assert pilot.seconds == pytest.approx(5 * pilot.pilot_seconds)
    assert pilot.gpu_hours == pytest.approx(4 * pilot.seconds / 3600)
    assert pilot.startup_seconds > 300 > pilot.seconds

    assert run("--pilot=40") == 0
    assert str(pilot) in run.printed
    assert run("--pilot=60") == 0
    assert (len(run.rows), len(server.seen)) == (60, 60)
    assert run() == 0
    assert (len(run.rows), len(server.seen)) == (200, 200)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--samples 2", "--temperature"),
        ("--choices yes", "2 to 1,000 labels"),
        ("--choices a,,b", "2 to 1,000 labels"),
        ("--choices a,b,a", "'a' twice"),
        ("--choices a,b --stop x", "Leave out --stop"),
        ("--thinking maybe", "on or off"),
        ("--thinking on --raw", "Leave out --raw"),
        ("--pilot 0", "above 0"),
        ("--pilot 5 --shard 0/2", "Leave out --shard"),
        ("--nodes 2", "Add --site"),
        ("--dry-run", "Add --site"),
    ],
)
def test_options_that_cannot_work_are_refused(run, server, many, options, cause):
    assert run(*options.split()) == 2
    assert cause in run.printed
    assert server.seen == []


def test_labels_need_more_than_openais_api(run, server, many):
    assert run("--choices=a,b", "--concurrency=1") == 2
    assert "Use a vLLM server" in run.printed


def test_old_answers_with_thinking_in_their_text_are_separated(run, many):
    assert run("--limit=1") == 0
    run_file = Path("out.jsonl.progress/run.json")
    run_file.write_text(run_file.read_text().replace('"reader": 3,', ""))
    old = {"row": 0, "response": "<think>Hm</think> Yes", "finish_reason": "stop"}
    Path("out.jsonl.progress/0-of-1.jsonl").write_text(json.dumps(old) + "\n")
    assert run() == 0
    assert (run.rows[0]["reasoning"], run.responses[0]) == ("Hm", "Yes")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engine_options": {"hf_token": "hf_s3cret"}}, "Put the token in HF_TOKEN"),
        ({"quantization": "nf4", "tp": 2}, "--tp needs vLLM, and --quantization nf4 needs"),
    ],
)
def test_a_refusal_names_only_what_was_given_and_no_secret(options, words):
    with pytest.raises(InputError, match=words) as refusal:
        batch.run("in.csv", "out.csv", model="a/b", **options)
    assert not re.search("s3cret|--engine ", str(refusal.value))
