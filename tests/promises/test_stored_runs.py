"""Progress folders as release 2eace0f wrote them."""

import json
import re
import shutil
from pathlib import Path

import pytest

from shardlab import InputError, batch, hub

RELEASED = Path(__file__).parent / "2eace0f/batch"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def rows(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_a_pilot_keeps_its_rows_and_counts_towards_the_whole(stand_in_server):
    options = {"server": stand_in_server, "samples": 2, "temperature": 1}
    assert batch.run("in.csv", "pilot.csv", pilot=3, **options).resumed == 6
    assert Path("pilot.csv").read_bytes() == (RELEASED / "pilot.csv").read_bytes()

    Path("in.csv").write_text(Path("in.csv").read_text().replace("\n,\n", "\n3,\n"))
    summary = batch.run("in.csv", "pilot.csv", **options)
    assert (summary.resumed, summary.answered, summary.skipped) == (6, 12, 4)
    pairs = re.findall(r'"(Name [^"]*)","1 messages. ([^"]*)"', Path("pilot.csv").read_text())
    assert len(pairs) == 12
    assert all(prompt == answer for prompt, answer in pairs)
    assert "were the server's defaults" in str(summary)
    assert "For the first 6 answers" in str(summary)


def test_overwrite_ends_the_sampling_defaults_of_an_unfinished_run(stand_in_server):
    for name in ("pilot.csv", "pilot.csv.progress/written.txt"):
        Path(name).unlink()
    options = {"server": stand_in_server, "samples": 2, "temperature": 1, "overwrite": True}
    summary = batch.run("in.csv", "pilot.csv", **options)
    assert (summary.resumed, summary.methods.has_neutral_defaults) == (0, True)


def test_a_finished_output_is_not_made_smaller(stand_in_server):
    assert batch.run("in.csv", "whole.jsonl", server=stand_in_server, limit=1).resumed == 1
    assert rows("whole.jsonl") == rows(RELEASED / "whole.jsonl")


def test_other_rows_or_settings_are_still_refused(stand_in_server):
    with pytest.raises(InputError, match="system null"):
        batch.run("in.csv", "whole.jsonl", server=stand_in_server, system="Hush")
    Path("in.csv").write_text("prompt\nanother")
    with pytest.raises(InputError, match="another input"):
        batch.run("in.csv", "whole.jsonl", server=stand_in_server)


def test_text_that_was_saved_as_an_answer_to_a_schema_is_an_error(stand_in_server):
    options = {"server": stand_in_server, "json_schema": {"type": "object"}, "limit": 1}
    assert batch.run("in.csv", "schema.jsonl", **options).failed == 1
    assert "not JSON" in rows("schema.jsonl")[0]["error"]


def test_answers_to_a_table_whose_index_was_lost_are_kept(stand_in_server):
    assert batch.run("in.parquet", "indexed.jsonl", server=stand_in_server).resumed == 2
    found = [(row["respondent"], row["response"][-1]) for row in rows("indexed.jsonl")]
    assert found == [(1001, "a"), (1002, "b"), (1003, "c")]


def test_answers_to_altered_prompts_are_set_aside(stand_in_server, capsys):
    options = {"server": stand_in_server, "template": "{prompt} costs {price}"}
    assert batch.run("in.parquet", "prices.jsonl", **options).resumed == 0
    assert "read this file wrongly" in capsys.readouterr().err
    assert rows("prices.jsonl")[0]["response"].endswith("a costs 19.99")
    kept = "prices.jsonl.progress/set-aside-1/prices.jsonl"
    assert rows(kept) == rows(RELEASED / "prices.jsonl")


def test_answers_to_the_single_messages_of_a_chat_are_set_aside(stand_in_server, capsys):
    assert batch.run("chats.jsonl", "tools.jsonl", server=stand_in_server).resumed == 0
    assert "read this file wrongly" in capsys.readouterr().err
    assert len(rows("tools.jsonl")) == 2
    assert rows("tools.jsonl.progress/set-aside-1/tools.jsonl") == rows(RELEASED / "tools.jsonl")


def test_answers_to_a_sheet_whose_other_column_was_rounded_are_kept(stand_in_server):
    assert batch.run("in.xlsx", "sheet.jsonl", server=stand_in_server).resumed == 1
    assert rows("sheet.jsonl")[0]["input"] == 0.12345


@pytest.mark.slow
def test_probabilities_of_exact_spellings_stay_readable_and_never_mix(capsys):
    def label(output="labels.jsonl", **options):
        options |= {"model": hub.SMALL_MODEL, "dtype": "float32", "choices": "yes,no"}
        return batch.run("questions.txt", output, **options), rows(output)

    old = [row["probabilities"] for row in rows("labels.jsonl")]
    summary, again = label(limit=2)
    assert [row["probabilities"] for row in again] == old
    assert "only that exact spelling" in str(summary)

    summary, new = label()
    assert summary.resumed == 0
    assert min(row["label_mass"] for row in new) > 0.05
    summary, exact = label(re.search(r"with this output: (\S+)", capsys.readouterr().err)[1])
    assert summary.resumed == 2
    assert [row["probabilities"] for row in exact[:2]] == old
    assert max(row["label_mass"] for row in exact) < 0.05
