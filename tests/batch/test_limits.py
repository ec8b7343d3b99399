"""Files that are too large to read, and stops that are not the file's fault."""

import json
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardlab import ShardlabError
from shardlab.batch.read.formats import parquet

NAMES = [f"c{number}" for number in range(100_000)]
TOP = "".join(
    f'<row r="{row}"><c r="A{row}" t="inlineStr"><is><t>{text}</t></is></c></row>'
    for row, text in ((1, "prompt"), (2, "hi"))
)


def save_sheet(more_rows):
    openpyxl.Workbook().save("empty.xlsx")
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    sheet = f'<worksheet xmlns="{namespace}"><sheetData>{TOP}{more_rows}</sheetData></worksheet>'
    with zipfile.ZipFile("empty.xlsx") as empty, zipfile.ZipFile("in.xlsx", "w") as book:
        for name in empty.namelist():
            book.writestr(name, sheet if name.endswith("sheet1.xml") else empty.read(name))


@pytest.mark.parametrize(("name", "separator"), [("in.csv", ","), ("in.tsv", "\t")])
@pytest.mark.parametrize("header", [["prompt", *NAMES], [*NAMES, "prompt"], ["prompt"] * 100_001])
@pytest.mark.parametrize("options", [[], ["--header-row=0"], ["--header-row=1"]])
def test_too_wide_a_table_is_refused(run, name, separator, header, options):
    Path(name).write_text(f"{separator.join(header)}\n{separator.join('x' * len(header))}\n")
    assert run(*options, source=name) == 2
    assert "over 2,000 columns" in run.printed


def test_too_wide_json_and_parquet_are_refused(run):
    Path("in.json").write_text(json.dumps([dict.fromkeys(["prompt", *NAMES], "x")]))
    pq.write_table(pa.table({name: ["x"] for name in ["prompt", *NAMES[:2000]]}), "in.parquet")
    for name in ("in.json", "in.parquet"):
        assert run(source=name) == 2
        assert "over 2,000 columns" in run.printed


def test_many_commas_in_a_cell_and_empty_columns_are_no_width(run):
    text = ",".join(NAMES[:3000])
    empty = "\t" * 3000
    Path("in.tsv").write_text(f"id\tprompt{empty}\n1\t{text}{empty}\n")
    assert run(source="in.tsv") == 0
    assert run.responses == [text]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("<row>" + "<c/>" * 100_000 + "</row>", "over 2,000 columns"),
        ('<row><c r="XFD3"><v>1</v></c></row>', "over 2,000 columns"),
        ('<row r="2000000000"><c><v>1</v></c></row>', "has a row 2,000,000,000"),
    ],
    ids=["many cells", "a far column", "a far row"],
)
def test_too_large_a_sheet_is_refused(run, rows, cause):
    save_sheet(rows)
    assert run(source="in.xlsx") == 2
    assert cause in run.printed


def test_far_cells_that_have_only_a_format_are_no_width(run):
    save_sheet('<row r="3"><c r="A3"><v>7</v></c><c r="XFD3" s="0"/></row>')
    assert run(source="in.xlsx") == 0
    assert run.responses == ["hi", "7"]


@pytest.mark.parametrize("name", ["in.xlsx", "in.parquet"])
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ShardlabError("Told to stop"), "Told to stop"),
        (pa.ArrowMemoryError("malloc failed"), "not enough memory"),
        (OSError("Couldn't deserialize thrift: std::bad_alloc"), "not enough memory"),
    ],
)
def test_a_stop_is_not_blamed_on_the_file(run, monkeypatch, name, is_wrapped, error, message):
    def fail(*_, **__):
        try:
            raise error
        except Exception as inner:
            if is_wrapped:
                raise TypeError("expected a number") from inner
            raise

    save_sheet("")
    pq.write_table(pa.table({"prompt": ["hi"]}), "in.parquet")
    monkeypatch.setattr(openpyxl, "load_workbook", fail)
    monkeypatch.setattr(parquet.Table, "batches", fail)
    assert run(source=name) == 1
    assert message in run.printed
    assert "readable" not in run.printed
