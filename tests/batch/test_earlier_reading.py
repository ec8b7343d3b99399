"""A progress folder knows its input by a digest, so the rows behind an old one stay reachable."""

import datetime
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardlab import batch

DAY = datetime.date(2026, 1, 2)
SURVEY = "Respondent ID,text\n,Open-Ended Response\n7,Calm\nRespondent ID,text\n"
INDEXED = pa.Table.from_pandas(pd.DataFrame({"prompt": ["a"]}, pd.RangeIndex(3, 4, name="id")))
NARROW = pa.table({"prompt": ["a"], "x": pa.array([[19.99]], pa.list_(pa.float32()))})
PLAIN = pa.table({"prompt": ["a"], "x": [float("nan")], "day": [DAY], "image": [b"\xff"]})
# Each file, its options, and whether today's prompts are the same.
FILES = {
    "rule.txt": ("a\n***\nb\n", {"format": "lines"}, False),
    "rule.csv": ("prompt\na\n---\nb\n", {}, False),
    "survey.csv": (SURVEY, {"header_row": 1}, False),
    "rule.xlsx": ([["prompt"], ["a"], ["***"], ["b"]], {}, False),
    "index.parquet": (INDEXED, {}, True),
    "narrow.parquet": (NARROW, {}, True),
    "bytes.parquet": (pa.table({"prompt": [b"a"]}), {}, False),
    "guessed.csv": (SURVEY, {}, True),
    "markdown.csv": ("```\n|id|prompt|\n|---|:---|\n|1|a|\n```\n", {}, True),
    "gaps.jsonl": ('{"prompt": "a", "x": NaN}\n[]\n"b"\n', {}, True),
    "dates.xlsx": ([["prompt", "day"], ["a", DAY]], {}, True),
    "plain.parquet": (PLAIN, {}, True),
}
# The digest that a shardlab with reader 2 gives for each.
DIGESTS = {
    "rule.txt": "9ed9578d1c5cceca1020efb99d4cf752dfe4035736e799fb8cb39c651c755d4c",
    "rule.csv": "9ed9578d1c5cceca1020efb99d4cf752dfe4035736e799fb8cb39c651c755d4c",
    "survey.csv": "eddb6a6badde7a2655f43f78745e8939e5832a7dba01e801dc441ee60e2bada6",
    "rule.xlsx": "9ed9578d1c5cceca1020efb99d4cf752dfe4035736e799fb8cb39c651c755d4c",
    "index.parquet": "8a8c2da9cd6156c411e04714ce81cde2425df195083077b23550021445caf826",
    "narrow.parquet": "7a52551c35164919735109480fe69c115259ac4183c832b3509fb52c8d830ba5",
    "bytes.parquet": "87aec3a77b919ce1ff30dc7747d9fd60794d67f1595790779a6a6eeb03c3e1b2",
    "guessed.csv": "eddb6a6badde7a2655f43f78745e8939e5832a7dba01e801dc441ee60e2bada6",
    "markdown.csv": "eb140fe608ffca827e85afbdecf7e3a90d4a208d0ee7128490183557723e1b26",
    "gaps.jsonl": "f09f7439c553abd5eb3d1549f65a728da9b5c10a1a71a3dacfdc7d38fcf1d918",
    "dates.xlsx": "4741e3a426cce859d9b9d5869c5ce96a22475d2c96538ea0c9b55e340ce9db9b",
    "plain.parquet": "fefcaa8b560b575ef2a27ef29ed4aaec0cbe275557d4c287710b5b144ffbaa0f",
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
def test_a_folder_of_reader_2_is_continued_or_set_aside_but_never_refused(server, capsys, name):
    content, options, is_the_same = FILES[name]
    save(Path(name), content)
    earlier = {"format": 1, "reader": 2, "input": DIGESTS[name], "engine": "server"}
    earlier |= {"model": "stand-in", "raw": False, "max_tokens": 256, "temperature": 0.0}
    answer = {"row": 0, "response": "kept", "finish_reason": "stop", "max_tokens": 256}
    folder = Path("out.jsonl.progress")
    folder.mkdir()
    (folder / "run.json").write_text(json.dumps(earlier))
    (folder / "0-of-1.jsonl").write_text(json.dumps(answer) + "\n")
    summary = batch.run(name, "out.jsonl", server=server.server_address, **options)
    assert summary.resumed == (1 if is_the_same else 0)
    assert ("wrongly" in capsys.readouterr().err) != is_the_same
