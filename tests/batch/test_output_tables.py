"""What each format of output holds. The stand-in server answers each prompt with itself."""

import csv
import datetime
import decimal
import json
import shlex
import subprocess
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from shardlab import batch
from shardlab.batch.read.formats import limits
from shardlab.batch.write import output_columns

TEXTS = [
    *("=1+1", "#N/A", "007", "1e5", "TRUE", "2026-01-02", "'a", "  a ", " ", "\n", "<&>", "😊"),
    *("a\r\nb\n\tc", "\x00\x1b[0m\uffff", "_x000D_", "_x005F_x0041_", "_x0041\x01", "\x01" * 32767),
]


def save(*records):
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))


def rows_of(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    if name.endswith(".xlsx"):
        header, *rows = openpyxl.load_workbook(name).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        if name.endswith(".csv"):
            return list(csv.DictReader(file))
        return [json.loads(line, parse_constant=pytest.fail) for line in file]


def test_a_workbook_has_text_exactly_as_text(run):
    save(*({"prompt": "hi", "=note": text} for text in TEXTS))
    assert run(source="in.jsonl", output="out.xlsx") == 0
    cells = openpyxl.load_workbook("out.xlsx", read_only=True).active.iter_rows(2, None, 2, 2)
    assert [(cell.data_type, unescape(cell.value)) for (cell,) in cells] == [
        ("s", text) for text in TEXTS
    ]


def test_text_that_is_all_space_is_written_without_a_code(run):
    save({"prompt": "hi", "note": "   "})
    assert run(source="in.jsonl", output="out.xlsx") == 0
    assert b'<t xml:space="preserve">   </t>' in ZipFile("out.xlsx").read(
        "xl/worksheets/sheet1.xml"
    )


def test_a_workbook_rounds_no_number(run):
    record = {"prompt": "hi", "n": 10**15 - 1, "id": -(10**15) - 1, "x": 0.1 + 0.2, "is": True}
    save(record)
    assert run(source="in.jsonl", output="out.xlsx") == 0
    [row] = rows_of("out.xlsx")
    assert {name: row[name] for name in record} == record | {"id": "-1000000000000001"}
    assert row["is"] is True
    assert row["prompt_tokens"] == 3


def test_dates_and_decimals_stay_so_if_a_sheet_can_hold_them(run):
    moment = datetime.datetime(2026, 1, 2, 3, 4, 5)
    kept = {"prompt": "2026-01-02", "at": moment, "time": moment.time()}
    others = {
        "day": moment.date(),
        "price": decimal.Decimal("1.50"),
        "long": decimal.Decimal("1234567890.1234567"),
        "old": datetime.date(1850, 1, 2),
        "fine": moment.replace(microsecond=1),
        "zoned": moment.replace(tzinfo=datetime.UTC),
    }
    expected = kept | {"day": datetime.datetime(2026, 1, 2), "price": 1.5, "old": "1850-01-02"}
    expected |= {"long": "1234567890.1234567", "fine": "2026-01-02 03:04:05.000001"}
    expected |= {"zoned": "2026-01-02 03:04:05Z"}
    pq.write_table(pa.Table.from_pylist([kept | others]), "in.parquet")
    for source, output in (("in.parquet", "out.xlsx"), ("out.xlsx", "again.xlsx")):
        assert run(source=source, output=output) == 0
        [row] = rows_of(output)
        assert {name: row[name] for name in expected} == expected


def test_text_among_dates_does_not_become_a_date(run):
    sheet = openpyxl.Workbook().active
    for row in (["prompt", "day"], ["a", datetime.date(2026, 1, 2)], ["b", "2026-01-03"]):
        sheet.append(row)
    sheet.parent.save("in.xlsx")
    assert run(source="in.xlsx", output="out.xlsx") == 0
    assert rows_of("out.xlsx")[1]["day"] == "2026-01-03"


@pytest.mark.parametrize(
    ("half", "sheet_rows", "cause"),
    [("😊" * 8192, 9, "'response' has over"), ("a", 2, "only 1 row")],
    ids=["a long answer", "many rows"],
)
def test_what_a_sheet_cannot_hold_has_a_way_out_that_keeps_the_answers(
    run, server, monkeypatch, half, sheet_rows, cause
):
    save({"text": half}, {"text": "b"})
    Path("my out.csv.progress").mkdir()
    options = ["--template={text}{text}"]
    run(*options, source="in.jsonl", output="my out.xlsx")
    Path("my out.xlsx").unlink(missing_ok=True)
    monkeypatch.setattr(limits, "SHEET_ROWS", sheet_rows)
    assert run(*options, source="in.jsonl", output="my out.xlsx") == 2
    assert cause in run.printed
    assert "Use my out-2.csv as the output" in run.printed
    assert not Path("my out.xlsx").exists()
    subprocess.run(shlex.split(run.printed.split("first run: ")[1]), check=True)
    assert run(*options, source="in.jsonl", output="my out-2.csv") == 0
    assert [row["response"] for row in rows_of("my out-2.csv")] == [half * 2, "bb"]
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("output", "characters", "status"),
    [("out.xlsx", 32_767, 0), ("out.xlsx", 32_768, 2), ("out.csv", 32_768, 0)],
)
def test_too_long_a_cell_is_refused_before_any_work(run, server, output, characters, status):
    save({"prompt": "a", "note": "b"}, {"prompt": "c", "note": "é" * characters})
    assert run(source="in.jsonl", output=output) == status
    assert ("'note' has over" in run.printed, not server.seen) == (status == 2, status == 2)


def test_too_many_rows_for_a_sheet_are_refused_before_any_work(run, server, monkeypatch):
    Path("in.txt").write_text("a\n" * 2048)
    assert run("--samples=512", "--temperature=1", output="out.xlsx") == 2
    assert "1,048,575 rows" in run.printed
    assert not server.seen
    monkeypatch.setattr(limits, "SHEET_ROWS", 3)
    assert run("--limit=2", output="out.xlsx") == 0
    assert run("--limit=3", output="out.csv") == 0


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("out.jsonl", [None, "-Infinity", [None, "Infinity", "NaN"]]),
        ("out.csv", ["", "-inf", '[null, "Infinity", "NaN"]']),
        ("out.xlsx", [None, "-Infinity", '[null, "Infinity", "NaN"]']),
    ],
)
def test_nan_and_infinity_never_make_invalid_json(run, output, expected):
    Path("in.jsonl").write_text('{"prompt": "a", "x": NaN, "y": -1e999, "z": [NaN, 1e999, "NaN"]}')
    assert run(source="in.jsonl", output=output) == 0
    [row] = rows_of(output)
    assert [row[name] for name in "xyz"] == expected


@pytest.mark.parametrize(("name", "count"), [("a.csv", 4), ("a.tsv", 4), ("a.xlsx", 0)])
def test_the_cells_that_get_an_apostrophe_are_counted(server, name, count):
    save({"prompt": "=A1", "@n": "-5", "m": -5, "note": "- cheap"})
    assert batch.run("in.jsonl", name, server=server.server_address).escaped_cells == count


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.xlsx", "a.parquet"])
def test_the_mass_of_the_labels_follows_their_probabilities(labelling_engine, name):
    save({"prompt": "a"})
    batch.run("in.jsonl", name, **labelling_engine(label_mass=0.5))
    *_, (before, _), (last, mass) = rows_of(name)[0].items()
    assert before in ("probabilities", "probability_no")
    assert (last, float(mass)) == ("label_mass", 0.5)


SCHEMA = {
    "properties": {
        "score": {"type": "number"},
        "unused": {"type": ["integer", "null"]},
        "tags": {"$ref": "#/$defs/tags"},
        "error": {"type": "boolean"},
        "prompt": True,
    }
}
ANSWER = {"score": 2, "tags": ["a"], "error": False, "prompt": "p", "response_error": 7}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("out.parquet", [2.0, None, ["a"], False, "p", 7]),
        ("out.xlsx", [2, None, '["a"]', False, "p", 7]),
        ("out.csv", ["2", "", '["a"]', "false", "p", "7"]),
    ],
)
def test_each_field_of_a_schema_has_a_column(run, output, expected):
    responses = [json.dumps(ANSWER), "[1]"]
    save(*({"prompt": text} for text in [*responses, ""]))
    assert run(f"--json-schema={json.dumps(SCHEMA)}", source="in.jsonl", output=output) == 0
    first, *others = rows_of(output)
    names = ["score", "unused", "tags", "response_response_error", "prompt", "response_error"]
    assert list(first)[-6:] == names
    assert [(type(first[name]), first[name]) for name in names] == [
        (type(value), value) for value in expected
    ]
    assert first["input_prompt"] == first["response"] == responses[0]
    assert first["error"] in (None, "")
    assert {row[name] for row in others for name in names} <= {None, ""}
    if output == "out.parquet":
        assert pq.read_schema(output).field("unused").type == pa.int64()


def test_fields_of_mixed_types_and_too_many_fields_lose_nothing(run, monkeypatch):
    monkeypatch.setattr(output_columns, "MAX_COLUMNS", 1)
    save({"prompt": '{"a": 1.5}'}, {"prompt": '{"a": true, "b": 2}'})
    assert run('--json-schema={"type": "object"}', source="in.jsonl", output="out.parquet") == 0
    assert [row["a"] for row in rows_of("out.parquet")] == ["1.5", "true"]
    assert "only in the column `response`" in run.printed
