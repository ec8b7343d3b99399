"""Files as people save them. The stand-in server answers each prompt with itself."""

import csv
import datetime
import io
import json
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import InputError, batch
from shardlab.batch.read.formats import text_file

PROMPTS = ["A café, really?", 'Say "hi";\nthen stop']
CSV = 'id,prompt\n1,"A café, really?"\n2,"Say ""hi"";\nthen stop"\n'
JSONL = "".join(json.dumps({"prompt": prompt}, ensure_ascii=False) + "\n" for prompt in PROMPTS)
JOINED = 'id,prompt\n1,"A café, really?"\n\ufeffid,prompt\n2,"Say ""hi"";\nthen stop"\n'
GERMAN = 'sep=;\n Prompt ;Wert\nA café, really?;1,5\n"Say ""hi"";\nthen stop";2,5\n'
TSV = 'id\tprompt\n1\tA café, really?\n2\t"Say ""hi"";\nthen stop"\n'
POWERSHELL = JSONL.replace("}\n", "}\r\n\r\n").replace("prompt", "Prompt", 1)
CHATS = [{"messages": [{"role": "user", "content": prompt}]} for prompt in PROMPTS]
SAVED = {
    "plain.csv": CSV.encode(),
    "excel.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac.csv": CSV.replace("\n", "\r").encode("mac_roman"),
    "windows.CSV": CSV.encode("cp1252"),
    "no mark.csv": CSV.encode("utf-16-be"),
    "titles.csv": f"My prompts,\nExported,2026-01-02\n,\n{CSV}\n,\n".encode(),
    "title is a column name.csv": f"Prompts\n{CSV}".encode(),
    "joined.csv": JOINED.encode(),
    "german.csv": GERMAN.encode(),
    "spaces.csv": 'id, PROMPT\n1, "A café, really?"\n2, "Say ""hi"";\nthen stop"'.encode(),
    "one column.csv": 'prompt\nA café, really?\n"Say ""hi"";\nthen stop"\n'.encode(),
    "pandas.csv": CSV.replace("id,prompt", ",Question").encode(),
    "unicode text.txt": TSV.encode("utf-16"),
    "plain.jsonl": JSONL.encode(),
    "powershell.jsonl": POWERSHELL.encode("utf-16"),
    "misnamed.txt": JSONL.encode(),
    "array.json": json.dumps([{"prompt": prompt} for prompt in PROMPTS], indent=2).encode(),
    "strings.json": json.dumps(PROMPTS).encode(),
    "jq.jsonl": "\n".join(json.dumps({"prompt": prompt}, indent=2) for prompt in PROMPTS).encode(),
    "chats.jsonl": "\n".join(map(json.dumps, CHATS)).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_prompts_however_saved(run, name):
    Path(name).write_bytes(SAVED[name])
    assert run(source=name) == 0, run.printed
    assert run.responses == PROMPTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"id,prompt\n1,Hello, world\n", "line 2, has 3 cells"),
        ("a.csv", b'id,prompt\n1,"Hello\n2,Bye\n', "line 2: a cell that opens"),
        ("a.csv", b"What is a GPU?\nName a fruit.\n", "--header-row 0"),
        ("a.csv", b"id,kind,body\n1,question,Why?\n", "no column named prompt"),
        ("a.csv", b"instruction,input\na,b\n", "several columns"),
        ("a.csv", b"prompt,prompt\na,b\n", "rows with both"),
        ("a.csv", b"id,prompt\n1,a\n2,b\nid,lang,prompt\n3,fr,c\n", "a different one in line 4"),
        ("a.csv", b"id,prompt,kind\n1,a,x\nid,kind,prompt\n3,x,c\n", "a different one in line 3"),
        (
            "a.csv",
            b"Prompt,Summarise each review\n,\nid,review\n1,Good\n",
            "no column named prompt",
        ),
        ("a.txt", "id\treview\n1\tGood\n".encode("utf-16"), "no column named prompt"),
        ("a.txt", b"1. A fruit\n2. A poem\n   about cats\n", "--format paragraphs"),
        ("a.txt", b"A\n---\nB\nC\n", "--format paragraphs"),
        ("a.json", b'{"prompt": {"0": "a", "1": "b"}}', "records"),
        ("a.csv", b"prompt\n", "no rows"),
        ("a.csv", b"", "empty"),
        ("a.csv", "prompt\ncafé\n".encode() + "thé\n".encode("cp1252"), "line 3 is not"),
        ("a.txt", b"Translate this:\nHello\n\nAnd this:\nBye\n", "--format paragraphs"),
        ("a.jsonl", b'{"prompt": "a"}\n{"prompt": "b\n', "line 2"),
        ("a.jsonl", b'{"prompt": "a", "prompt": "b"}\n', "comes twice"),
        ("a.jsonl", b"[" * 100_000, "not usable JSON"),
        ("a.xls", b"\xd0\xcf\x11\xe0...", "Save it as xlsx"),
        ("a.xlsx", b"PK\x03\x04 cut short", "not a readable xlsx"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_file_is_refused_before_any_request(run, server, name, content, cause):
    Path(name).write_bytes(content)
    assert run(source=name) == 2
    assert cause in run.printed.splitlines()[-1]
    assert server.seen == []
    assert list(Path().glob("out*")) == []


@pytest.mark.parametrize(
    ("content", "options", "prompts"),
    [
        ("a:\nb\n\nc\n", ["--format=paragraphs"], ["a:\nb", "c"]),
        ("a:\nb\n\nc\n", ["--format=lines"], ["a:", "b", "c"]),
        ("One, two\nThree\n", ["--header-row=0"], ["One, two", "Three"]),
        ("messages\n[{'role': 'user', 'content': 'hi'}]\n", [], ["hi"]),
        ("1;a\n2;b\n", ["--header-row=0", "--column=column_2"], ["a", "b"]),
        ('id\tprompt\n1\t"Hi" he said\n', [], ['"Hi" he said']),
        (
            "Full Name,n\n{n},2\n",
            ['--template={full_name} {{n}} \\{n} {"a": {"b": 1}}'],
            ['{n} 2 {n} {"a": {"b": 1}}'],
        ),
    ],
)
def test_options_settle_the_doubt(run, content, options, prompts):
    Path("in.txt").write_text(content)
    assert run(*options) == 0, run.printed
    assert run.responses == prompts


def test_a_mistyped_name_gets_the_nearest(run):
    Path("in.jsonl").write_text('{"review": "good"}')
    for option in ("--column=reveiw", "--template=Rate {reveiw}"):
        assert run(option, source="in.jsonl") == 2
        assert "Did you mean review?" in run.printed
    assert run(source="in.json") == 2
    assert "Did you mean in.jsonl?" in run.printed


def test_an_endless_line_is_refused(run, monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_ROW", 100)
    Path("in.txt").write_text("a" * 200)
    assert run() == 2
    assert "line 1, is over" in run.printed


def test_a_workbook(run):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Survey"],
        [],
        [None, "Prompt", "day", "code"],
        [None, PROMPTS[1], datetime.date(2026, 1, 2), 7],
        [],
    ):
        sheet.append(row)
    sheet["D4"].number_format = "000"
    sheet.append([None, "#N/A"])
    book.save("in.xlsx")
    assert run(source="in.xlsx") == 1
    assert list(run.rows[0].values())[:4] == [PROMPTS[1], "2026-01-02", "007", PROMPTS[1]]
    assert run.rows[1]["finish_reason"] == "skipped"
    assert "spreadsheet error" in run.rows[2]["error"]

    book.create_sheet("More").append(["prompt"])
    book["More"].append(['="a"&"b"'])
    book.save("in.xlsx")
    assert run(source="in.xlsx") == 2
    assert "Give --sheet" in run.printed
    assert run("--sheet=more", source="in.xlsx") == 2
    assert "A2, is a formula" in run.printed


@given(
    st.lists(st.text('ab ,;|\t"\né', min_size=1).filter(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_the_csv_module_writes_is_read_back(
    tmp_path_factory, prompts, separator, encoding
):
    text = io.StringIO()
    path = tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=separator).writerows([("id", "prompt"), *enumerate(prompts)])
    path.write_bytes(text.getvalue().encode(encoding))
    assert [record["prompt"] for record, _ in batch.preview(path)] == prompts


def test_a_preview_shows_each_row_with_its_messages(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("id;note\n1;café\n2;#REF!\n", encoding="utf-16")
    first, second = batch.preview(path, template="Say {note}")
    assert first == ({"id": "1", "note": "café"}, [{"role": "user", "content": "Say café"}])
    assert second == ({"id": "2", "note": "#REF!"}, None)


def test_a_preview_of_an_unknown_users_file_is_refused():
    with pytest.raises(InputError, match="~nosuchuser/x does not exist"):
        batch.preview("~nosuchuser/x")
