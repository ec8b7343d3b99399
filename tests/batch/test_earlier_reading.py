"""A progress folder knows its input by a digest, so the rows behind an old one stay reachable."""

import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardlab.batch.options import Options
from shardlab.batch.read import input_file

DAY = datetime.date(2026, 1, 2)
SURVEY = "Respondent ID,text\n,Open-Ended Response\n7,Calm\nRespondent ID,text\n"
INDEXED = pa.Table.from_pandas(pd.DataFrame({"prompt": ["a"]}, pd.RangeIndex(3, 4, name="id")))
NARROW = pa.table({"prompt": ["a"], "x": pa.array([[19.99]], pa.list_(pa.float32()))})
PLAIN = pa.table({"prompt": ["a"], "x": [float("nan")], "day": [DAY], "image": [b"\xff"]})
# Each file, its options, and whether today's rows are the same.
FILES = {
    "rule.txt": ("a\n***\nb\n", {"format": "lines"}, False),
    "rule.csv": ("prompt\na\n---\nb\n", {}, False),
    "survey.csv": (SURVEY, {"header_row": 1}, False),
    "rule.xlsx": ([["prompt"], ["a"], ["***"], ["b"]], {}, False),
    "index.parquet": (INDEXED, {}, False),
    "narrow.parquet": (NARROW, {}, False),
    "bytes.parquet": (pa.table({"prompt": [b"a"]}), {}, False),
    "guessed.csv": (SURVEY, {}, True),
    "markdown.csv": ("```\n|id|prompt|\n|---|:---|\n|1|a|\n```\n", {}, True),
    "gaps.jsonl": ('{"prompt": "a", "x": NaN}\n[]\n"b"\n', {}, True),
    "dates.xlsx": ([["prompt", "day"], ["a", DAY]], {}, True),
    "plain.parquet": (PLAIN, {}, True),
}
# The start of the digest that a shardlab with reader 2 gives for each.
DIGESTS = {
    "rule.txt": "9ed9578d1c5cceca",
    "rule.csv": "9ed9578d1c5cceca",
    "survey.csv": "eddb6a6badde7a26",
    "rule.xlsx": "9ed9578d1c5cceca",
    "index.parquet": "8a8c2da9cd6156c4",
    "narrow.parquet": "7a52551c35164919",
    "bytes.parquet": "87aec3a77b919ce1",
    "guessed.csv": "eddb6a6badde7a26",
    "markdown.csv": "eb140fe608ffca82",
    "gaps.jsonl": "f09f7439c553abd5",
    "dates.xlsx": "4741e3a426cce859",
    "plain.parquet": "fefcaa8b560b575e",
}


def save(path, content):
    if isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, list):
        workbook = openpyxl.Workbook()
        for row in content:
            workbook.active.append(row)
        workbook.save(path)
    else:
        pq.write_table(content, path)


@pytest.mark.parametrize("name", FILES)
def test_the_digest_of_reader_2(tmp_path, name):
    content, given, is_the_same = FILES[name]
    path = tmp_path / name
    save(path, content)
    options = Options(model="m", **given)
    with input_file.read(path, options, print, as_reader_2=True) as earlier:
        assert earlier.digest.startswith(DIGESTS[name])
    with input_file.read(path, options, print) as current:
        assert (current.digest == earlier.digest) == is_the_same
