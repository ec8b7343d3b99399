"""Tables that pandas and pyarrow write come back equal, with each answer on its row."""

import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardlab import batch
from shardlab.batch.read.formats import parquet as reader
from shardlab.batch.write import parquet as writer

SELECTIONS = [{}, {"limit": 3}, {"pilot": 2}, {"limit": 2, "samples": 2, "temperature": 1}]
WORDS = st.text("ab é\n=", max_size=3)
SMALL = st.integers(-100, 100)
ARROW_VALUES = {
    pa.int8(): SMALL,
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.large_string(): WORDS,
    pa.binary(): st.binary(max_size=3),
    pa.date32(): st.dates(),
    pa.timestamp("us", "Europe/Oslo"): st.integers(0, 10**15),
    pa.duration("ms"): SMALL,
    pa.decimal128(5, 2): st.decimals(-9, 9, places=2),
    pa.dictionary(pa.int8(), pa.string()): WORDS,
    pa.list_(pa.dictionary(pa.int8(), pa.string())): st.lists(WORDS, max_size=2),
    pa.list_(pa.float32()): st.lists(st.floats(width=32, allow_nan=False), max_size=2),
    pa.struct({"a": pa.binary()}): st.fixed_dictionaries({"a": st.binary(max_size=2)}),
    pa.map_(pa.string(), pa.float32()): st.dictionaries(WORDS, SMALL, max_size=2),
}
PANDAS_VALUES = {
    "Int16": SMALL,
    "Float32": SMALL,
    "float32": st.floats(width=32),
    "boolean": st.booleans(),
    "string": WORDS,
    "category": WORDS,
    "int64[pyarrow]": SMALL,
    "datetime64[ns, UTC]": st.integers(0, 10**18),
    "period[D]": st.just("2026-01-02"),
}
NAMES = st.lists(st.sampled_from(["a", "b.c", "response", "error", "id"]), unique=True, max_size=3)
with_one_server = settings(
    max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def column_of(values, rows):
    return st.lists(st.none() | values, min_size=rows, max_size=rows)


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 6))
    columns = {"prompt": [str(row) for row in range(rows)]}
    for name in draw(NAMES):
        kind = draw(st.sampled_from(list(ARROW_VALUES)))
        columns[name] = pa.array(draw(column_of(ARROW_VALUES[kind], rows)), kind)
    return pa.table(columns)


@st.composite
def frames(draw):
    rows = draw(st.integers(1, 6))
    frame = pd.DataFrame({"prompt": [str(row) for row in range(rows)]})
    for name in draw(NAMES):
        kind = draw(st.sampled_from(list(PANDAS_VALUES)))
        frame[name] = pd.Series(draw(column_of(PANDAS_VALUES[kind], rows)), dtype=kind)
    name = draw(st.sampled_from([None, "id", "who"]))
    step = draw(st.sampled_from([1, 3, -2]))
    numbers = pd.RangeIndex(7, 7 + rows * step, step, name=name)
    words = pd.Index([f"r{row}" for row in range(rows)], name=name)
    both = pd.MultiIndex.from_arrays([words, numbers], names=[name, None])
    return frame.set_axis(draw(st.sampled_from([frame.index, numbers, words, both])))


def answer(server, folder, **options):
    output = folder / "out.parquet"
    batch.run(folder / "in.parquet", output, server=server.server_address, quiet=True, **options)
    return output


def new_name(name):
    return f"input_{name}" if name in ("response", "error") else name


@with_one_server
@given(tables(), st.integers(1, 6), st.sampled_from(SELECTIONS))
def test_any_table_of_pyarrow(server, tmp_path_factory, table, group_rows, selection):
    folder = tmp_path_factory.mktemp("table")
    pq.write_table(table, folder / "in.parquet", row_group_size=group_rows)
    written = pq.read_table(answer(server, folder, **selection))
    rows = list(map(int, written["response"].to_pylist()))
    wanted = min(len(table), selection.get("limit") or selection.get("pilot") or len(table))
    assert len(rows) == wanted * selection.get("samples", 1)
    stored = pq.ParquetFile(folder / "in.parquet").schema_arrow
    for index, name in enumerate(table.column_names):
        values = table[name].to_pylist()
        assert written.field(index).name == new_name(name)
        assert written.field(index).type == stored.field(name).type
        assert written.column(index).to_pylist() == [values[row] for row in rows]


@with_one_server
@given(frames(), st.integers(1, 6), st.sampled_from(SELECTIONS))
def test_any_frame_of_pandas(server, tmp_path_factory, frame, group_rows, selection):
    folder = tmp_path_factory.mktemp("frame")
    frame.to_parquet(folder / "in.parquet", row_group_size=group_rows)
    written = pd.read_parquet(answer(server, folder, **selection))
    rows = list(map(int, written["response"]))
    expected = pd.read_parquet(folder / "in.parquet").iloc[rows].rename(columns=new_name)
    pd.testing.assert_frame_equal(written.iloc[:, : frame.shape[1]], expected)


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out.jsonl", "out.xlsx"])
def test_an_index_that_is_only_described_becomes_a_column(run, output):
    index = pd.RangeIndex(1001, 1021, name="respondent")
    pd.DataFrame({"prompt": [f"of {n}" for n in index]}, index).to_parquet("in.parquet")
    options = ["--limit=10", "--samples=2", "--temperature=1"]
    assert run(*options, source="in.parquet", output=output) == 0
    read = {".parquet": pd.read_parquet, ".csv": pd.read_csv, ".xlsx": pd.read_excel}
    written = pd.DataFrame(run.rows or read[Path(output).suffix](output)).reset_index()
    assert list(written["respondent"]) == sorted([*index[:10]] * 2)
    assert list(written["response"]) == [f"of {n}" for n in written["respondent"]]


def test_a_description_that_is_no_longer_true_is_not_passed_on(run):
    frame = pd.DataFrame({"prompt": list("abcd"), "response": pd.array([1] * 4, "Int8")})
    table = pa.Table.from_pandas(frame.set_axis(pd.RangeIndex(5, 9, name="id")))
    pq.write_table(table.slice(2).drop_columns("response"), "in.parquet")
    assert run("--samples=2", "--temperature=1", source="in.parquet", output="out.parquet") == 0
    assert pd.read_parquet("out.parquet")["response"].to_dict() == dict(enumerate("ccdd"))


@pytest.mark.parametrize(
    ("names", "column"), [([0, 1], "0"), (pd.MultiIndex.from_tuples(["ab", "ac"]), "('a', 'b')")]
)
def test_pandas_reads_an_output_whose_input_had_other_names_than_text(run, names, column):
    pd.DataFrame([["x", 1]], pd.RangeIndex(4, 5, name="error"), names).to_parquet("in.parquet")
    assert run(f"--column={column}", source="in.parquet", output="out.parquet") == 0
    written = pd.read_parquet("out.parquet")
    assert written["response"].to_dict() == {4: "x"}
    assert written.index.name == "input_error"


def test_row_groups_may_have_more_categories_together_than_their_type_counts(run):
    cities = [[f"c{group}-{n}" for n in range(100)] for group in range(2)]
    parts = [pd.DataFrame({"prompt": "hi", "city": pd.Categorical(names)}) for names in cities]
    chunks = [pa.Table.from_pandas(part, preserve_index=False) for part in parts]
    pq.write_table(pa.concat_tables(chunks), "in.parquet", row_group_size=100)
    assert run(source="in.parquet", output="out.parquet") == 0
    written = pd.read_parquet("out.parquet")["city"]
    assert list(written) == cities[0] + cities[1]
    assert len(written.cat.categories) == 200


def test_categories_keep_their_order_over_several_batches(run, monkeypatch):
    monkeypatch.setattr(reader, "ROWS_WITH_DICTIONARY", 2)
    sizes = pd.Categorical(list("LSLMS"), ["S", "M", "L", "XL"], ordered=True)
    pd.DataFrame({"prompt": "hi", "size": sizes}).to_parquet("in.parquet")
    assert run(source="in.parquet", output="out.parquet") == 0
    pd.testing.assert_extension_array_equal(pd.read_parquet("out.parquet")["size"].array, sizes)


def test_bytes_are_sent_only_if_they_are_text(run, server):
    table = pa.table({"prompt": [b"hello bytes", "é".encode()], "content": [b"ok", b"\xff"]})
    pq.write_table(table, "in.parquet")
    assert run("--template={prompt} {content}", source="in.parquet") == 2
    assert "row 2, has bytes in the column 'content'" in run.printed
    assert server.seen == []
    assert run(source="in.parquet") == 0
    assert run.responses == ["hello bytes", "é"]
    assert [row["content"] for row in run.rows] == ["b2s=", "/w=="]
    assert "base64" in run.printed


def test_narrow_floats_have_their_shortest_form(run):
    nested = pa.struct({"all": pa.list_(pa.float32()), "by": pa.map_(pa.string(), pa.float32())})
    columns = {
        "text": ["a", "b"],
        "price": pa.array([19.99, 0.1], pa.float32()),
        "half": pa.array([0.1, 65504], pa.float32()).cast(pa.float16()),
        "nested": pa.array([{"all": [0.3, None], "by": {"k": 0.7}}, None], nested),
        "age": [31, float("nan")],
    }
    pq.write_table(pa.table(columns), "in.parquet")
    assert run("--template={text} costs {price}", source="in.parquet") == 0
    assert run.responses == ["a costs 19.99", "b costs 0.1"]
    assert [row["half"] for row in run.rows] == [0.1, 65500]
    assert run.rows[0]["nested"] == {"all": [0.3, None], "by": [["k", 0.7]]}
    assert run.rows[1]["age"] is None


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_long_text_that_is_stored_once_is_not_held_for_all_its_rows(
    run, monkeypatch, store_schema
):
    monkeypatch.setattr(writer, "CHUNK_CHARACTERS", 2**20)
    rows, size = 1000, 2**16
    long = pa.DictionaryArray.from_arrays([0] * rows, ["x" * size])
    table = pa.table({"prompt": ["hi"] + [""] * (rows - 1), "long": long})
    pq.write_table(table, "in.parquet", store_schema=store_schema)
    Path("warm.json").write_text(json.dumps(["hi"]))  # so that no import is measured
    assert run(source="warm.json", output="warm.parquet") == 0
    tracemalloc.start()
    try:
        assert run(source="in.parquet", output="out.parquet") == 0
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < rows * size / 3
