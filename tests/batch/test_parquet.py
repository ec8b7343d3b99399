"""Parquet in and out."""

import datetime
import decimal
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardlab.batch.read.formats import parquet as reader
from shardlab.batch.write import parquet as writer

TABLE = pa.table(
    {
        "prompt": pa.array(["a", None, "c", "d", "e"], pa.large_string()),
        "small": pa.array([1, None, 3, 4, 5], pa.int8()),
        "huge": pa.array([2**63 + n for n in range(5)], pa.uint64()),
        "when": pa.array([10**18 + n for n in range(5)], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2026, 1, 2)] * 5,
        "price": [decimal.Decimal("1.50")] * 5,
        "kind": pa.array(list("xyxyx")).dictionary_encode(),
        "blob": [b"\xff"] * 5,
        "nested": [{"tags": ["a"], "on": datetime.date(2026, 1, 2)}] * 5,
        "response": pa.array([0.5] * 5, pa.float32()),
    }
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reader, "FEW_ROWS", 2)
    monkeypatch.setattr(reader, "ROWS_WITH_DICTIONARY", 2)
    monkeypatch.setattr(writer, "CHUNK_ROWS", 2)
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 100)


@pytest.mark.parametrize(
    ("options", "rows"),
    [([], [0, 1, 2, 3, 4]), (["--limit=3", "--samples=2", "--temperature=1"], [0, 0, 1, 1, 2, 2])],
)
def test_types_and_values_are_kept(run, options, rows):
    pq.write_table(TABLE, "in.parquet", row_group_size=3)
    assert run(*options, source="in.parquet", output="out.parquet") == 0, run.printed
    written = pq.read_table("out.parquet")
    expected = TABLE.take(rows).rename_columns({"response": "input_response"})
    for name in expected.column_names:
        assert written[name].type == expected[name].type
        assert written[name].to_pylist() == expected[name].to_pylist()
    assert written["response"].to_pylist() == [
        text or "" for text in expected["prompt"].to_pylist()
    ]
    assert written["prompt_tokens"].type == pa.int64()


def test_a_pilot_gets_the_right_rows(run):
    pq.write_table(pa.table({"prompt": [f"row {n}" for n in range(40)]}), "data")
    assert run("--pilot=7", source="data", output="out.parquet") == 0
    written = pq.read_table("out.parquet").to_pydict()
    assert len(written["prompt"]) == 7
    assert written["prompt"] == written["response"]


def test_values_go_into_a_template_as_people_write_them(run):
    pq.write_table(TABLE, "in.parquet")
    assert run("--template={day} {price} {kind} {when}", source="in.parquet") == 0
    assert run.responses[0] == "2026-01-02 1.50 x 2001-09-09 01:46:40Z"
    assert run.rows[1]["small"] is None


def test_types_are_found_for_other_inputs_whichever_row_shows_them(run):
    columns = {
        "prompt": list("abcde"),
        "late": [None, None, None, 1, 2],
        "number": [1, 2, 3, 4, 0.5],
        "mixed": [1, 2, 3, 4, "x"],
        "large": [2**60 + 1, 2, 3, 4, 0.5],
        "lists": [[], [], [1], None, [2]],
        "empty": [{}] * 5,
        "broken": ["\ud800"] * 5,
    }
    rows = [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]
    Path("in.json").write_text(json.dumps(rows))
    assert run(source="in.json", output="out.parquet") == 0
    written = pq.read_table("out.parquet").to_pydict()
    for name in ("late", "number", "lists"):
        assert written[name] == columns[name]
    assert written["mixed"] == ["1", "2", "3", "4", "x"]
    assert written["large"][0] == str(2**60 + 1)


def test_pandas_gets_its_index_back(run):
    import pandas as pd

    frame = pd.DataFrame(
        {"prompt": ["a", "b"], "n": pd.array([1, None], "Int64")}, index=["x", "y"]
    )
    frame.to_parquet("in.parquet")
    assert run(source="in.parquet", output="out.parquet") == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[["prompt", "n"]], frame)


def test_a_damaged_file_is_refused(run):
    pq.write_table(TABLE, "in.parquet")
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes()[:-20])
    assert run(source="in.parquet") == 2
    assert "not a readable Parquet" in run.printed
