"""Files that are easy to read wrongly. Each gets the right prompts, or advice that works."""

import hashlib
import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import InputError, batch
from shardlab.batch.read.formats import text_file

QUALTRICS = (
    "StartDate,ResponseId,Q1\nStart Date,Response ID,And you?\n"
    '"{""ImportId"":""startDate""}","{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}"\n'
    "2025-03-01,R_7,Calm\n"
)
TURNS = [{"from": "system", "value": "Hush"}, {"from": "human", "value": "Calm"}]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prompts(name, **options):
    return [chat and chat[-1]["content"] for _, chat in batch.preview(name, **options)]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        (
            "a.csv",
            'Who,What\'s new?,Q2: How?,"""Odd"""\nBo,Rain,Fast,x\n',
            {"template": '{who}: {What’s new?} {{Q2: how?}} {"Odd"} {"Who": 1} {a: b}'},
            ['Bo: Rain Fast x {"Who": 1} {a: b}'],
        ),
        ("a.tsv", 'id\ttext\nb1\t"So good\nb2\tNo\nb3\tend"\n', {}, ['"So good', "No", 'end"']),
        ("a.tsv", 'text\tmood\n"So good\tup\nend"\tdown\n', {}, ['"So good', 'end"']),
        ("a.tsv", 'id\ttext\n1\t"Two\nlines"\n2\tNo\n', {}, ["Two\nlines", "No"]),
        ("a.csv", 'id,text\n1,"Dear Bo\nthanks, bye"\n', {}, ["Dear Bo\nthanks, bye"]),
        ("a.tsv", 'text\tn\nA 7" tile\t1\n"Oh" no\t2\n', {}, ['A 7" tile', '"Oh" no']),
        (
            "a.txt",
            "Sort text, input, sound\nAdd a, b, c\n",
            {},
            ["Sort text, input, sound", "Add a, b, c"],
        ),
        (
            "a.txt",
            "Write a poem, prompt, or tale\nOne, two, six\n",
            {},
            ["Write a poem, prompt, or tale", "One, two, six"],
        ),
        ("a.txt", "id, prompt\n1, Calm\n", {}, ["Calm"]),
        ("a.csv", "id,prompt,note\n1,a,b,\n2,c,d,\n", {}, ["a", "c"]),
        ("a.csv", 'prompt\na\n\nb\n""\n\n', {}, ["a", None, "b", None]),
        ("a.csv", "id,prompt\n1,a\n,\n3,\n\n4,b\n,\n", {}, ["a", None, None, "b"]),
        ("a.json", '["a", null, "b"]', {}, ["a", None, "b"]),
        ("a.json", '[[1, "a"], [2, "b"]]', {"column": "column_2"}, ["a", "b"]),
        ("a.jsonl", '["x", "a"]\n["y", "b"]\n', {"column": "column_2"}, ["a", "b"]),
        ("a.json", '[["a"], ["b"]]', {}, ["a", "b"]),
        ("a.csv", QUALTRICS, {"column": "Q1"}, ["Calm"]),
        (
            "a.csv",
            QUALTRICS,
            {"column": "And you?", "header_row": 2},
            ['{"ImportId":"QID1"}', "Calm"],
        ),
        (
            "a.csv",
            QUALTRICS,
            {"column": "Q1", "header_row": 1},
            ["And you?", '{"ImportId":"QID1"}', "Calm"],
        ),
        (
            "a.csv",
            "prompt\n\x1b[31mERROR\x1b[0m full\nfine\n",
            {},
            ["\x1b[31mERROR\x1b[0m full", "fine"],
        ),
        ("a.csv", "Survey\nMay 2026\n\nquestion\na\n", {}, ["a"]),
        ("a.csv", "prompt\n---\na\n***\n", {}, ["---", "a", "***"]),
        ("a.csv", "id,prompt\n,---\n2,a\n---,---\n-----\n", {}, ["---", "a", "---"]),
        ("a.csv", "id,prompt\n---,---\n2,a\nid,prompt\n", {}, ["a"]),
        (
            "a.csv",
            "id,prompt\n---,---\n2,a\nid,prompt\n",
            {"header_row": 1},
            ["---", "a", "prompt"],
        ),
        ("a.csv", "a\n---\n", {"header_row": 0}, ["a", "---"]),
        ("a.csv", "```csv\nprompt\na\n```\n", {"column": "prompt"}, ["a"]),
        ("a.jsonl", '"a"\n[]\n"b"\n', {}, ["a", None, "b"]),
        ("a.csv", re.sub('(?m)^".*\n', "", QUALTRICS), {"column": "Q1"}, ["Calm"]),
        (
            "a.csv",
            "Respondent ID,Why?\n,Open-Ended Response\n7,Calm\n",
            {"column": "Why?"},
            ["Calm"],
        ),
        (
            "a.csv",
            "text\n\"[{'content': 'x', 'role': 'system'}\n {'content': 'a', 'role': 'user'}]\"\n",
            {},
            ["a"],
        ),
        ("a.csv", 'prompt\n"[1, 2] is a list"\n', {}, ["[1, 2] is a list"]),
        ("a.csv", "My list of tasks\nprompt\na\n", {}, ["a"]),
        ("a.csv", "id,text,image,kind,to\n1,Why?,p,image,text\n", {}, ["Why?"]),
        ("a.tsv", '"prompt"\t"n"\n"1"\t"A \\"b\\" c\\d"\t3\n', {}, ['A "b" c\\d']),
        ("a.txt", '"prompt"\n"1" "Why not?"\n"5" "How?"\n', {}, ["Why not?", "How?"]),
        ("a.tsv", "prompt\tn\n1\tWhy?\t3\n", {}, ["Why?"]),
        ("a.json", json.dumps([{"conversations": TURNS}]), {}, ["Calm"]),
        ("a.jsonl", json.dumps({"dialog": TURNS}), {"column": "dialog"}, ["Calm"]),
    ],
)
def test_the_right_prompts(name, content, options, expected):
    Path(name).write_text(content)
    assert prompts(name, **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "advice", "expected"),
    [
        ("a.csv", 'id,text,n\na,"So,1\nb,No,2\nc,end",3\n', "--quoting off", ['"So', "No", 'end"']),
        ("a.csv", 'id,text,n\na,"So,1\nb,end",3\n', "--quoting on", ["So,1\nb,end"]),
        ("a.csv", "prompt,label\nWhy?,a\nlabel,prompt\n", "--header-row 1", ["Why?", "label"]),
        ("a.csv", "text\nsea\ntext\nhut\n", "--header-row 1", ["sea", "text", "hut"]),
        ("a.csv", "red pear\ntext\nhut\n", "--header-row 0", ["red pear", "text", "hut"]),
        (
            "a.csv",
            "prompt\nForm, text, all\na, b, c\n",
            "--header-row 1",
            ["Form, text, all", "a, b, c"],
        ),
        ("a.csv", "Questions\nid, text\n1, b\n", "--header-row 2", ["b"]),
        ("a.txt", "first\n***\nsecond\n", "--format lines", ["first", "***", "second"]),
        ("a.txt", "first\n***\nsecond\n", "--format paragraphs", ["first", "second"]),
        ("a.csv", 'id,text\n1,"Oh" no\n', "--quoting off", ['"Oh" no']),
        ("a.csv", 'text\n"Oh no\nYes\n', "--quoting off", ['"Oh no', "Yes"]),
        ("a.csv", "pear\nsea\ntext\nhut\n", "--header-row 0", ["pear", "sea", "text", "hut"]),
        ("a.csv", "pear\nsea\ntext\nhut\n", "--header-row 3", ["hut"]),
        (
            "a.csv",
            "Sort form, text, and all else\nA, b, c\n",
            "--format lines",
            ["Sort form, text, and all else", "A, b, c"],
        ),
        (
            "a.csv",
            "id,text,image,kind\na,Why?,p,x\nb,Cat,text,image\n",
            "--header-row 1",
            ["Why?", "Cat"],
        ),
    ],
)
def test_a_refusal_names_an_option_that_works(run, name, content, advice, expected):
    Path(name).write_text(content)
    assert run(source=name) == 2
    assert advice in run.printed
    assert run(*shlex.split(advice), source=name) == 0, run.printed
    assert run.responses == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,prompt,note\n1,Good, thanks,\n", "line 2, has 4 cells"),
        ("id,prompt,note\n1,Fine,x\n2,Good,Thanks,\n", "line 3, has 4 cells"),
        ("id,prompt,note\n2,Good,Thanks,\n1,Fine,x\n", "line 2, has 4 cells"),
        ("id,prompt,,\n1,Good, thanks,\n", "line 2, has 4 cells"),
    ],
)
def test_a_stray_separator_is_refused(content, cause):
    Path("a.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        prompts("a.csv")


def test_a_mistyped_question_is_not_left_in_the_prompt():
    Path("a.csv").write_text("Who,Q2: What's new?\nBo,Rain\n")
    with pytest.raises(InputError, match="Did you mean Q2: What's new"):
        prompts("a.csv", template="{Who} {Q2: What's now?}")


def test_merged_cells_and_number_formats_reach_the_prompt_but_not_other_columns():
    sheet = openpyxl.Workbook().active
    for row in (["shop", "share", "other"], ["Oslo", 0.125, 0.5], [None, 0.5, 0.5], [None, 1, 1]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    for cell in (*sheet["B"], *sheet["C"]):
        cell.number_format = "0.0%"
    sheet.parent.save("a.xlsx")
    assert prompts("a.xlsx", template="{shop}/{share}") == ["Oslo/12.5%", "Oslo/50.0%", "/100.0%"]
    assert batch.preview("a.xlsx", template="{shop}")[0][0]["other"] == 0.5


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.25, "0%", "25%"),
        (0.125, "0%", "13%"),
        (2.675, "0.00", "2.68"),
        (12345678, "00000-0000", "01234-5678"),
        (5551234567, "\\(000\\)\\ 000\\-0000", "(555) 123-4567"),
        (1200.5, '#,##0.00 "€"', "1,200.50 €"),
        (-3, "[$$-409]#,##0.00", "-$3.00"),
        (1200, "#,##0_);[Red](#,##0)", "1,200"),
        (0.5, "# ?/?", None),
        (1500, "0.0,", None),
        (1e6, "0.00E+00", None),
    ],
)
def test_a_number_as_the_sheet_shows_it(capsys, value, number_format, text):
    sheet = openpyxl.Workbook().active
    sheet.append(["prompt"])
    sheet.append([value])
    sheet["A2"].number_format = number_format
    sheet.parent.save("a.xlsx")
    (prompt,) = prompts("a.xlsx")
    if text:
        assert prompt == text
    else:
        assert float(prompt) == value
        assert "stored numbers" in capsys.readouterr().err


@given(
    st.lists(
        st.fixed_dictionaries(
            {"prompt": st.text('a"\\],\n{é', min_size=1), "n": st.floats(allow_nan=False)}
        ),
        min_size=1,
    ),
    st.sampled_from([None, 1]),
)
def test_a_json_array_is_read_in_pieces_of_any_size(tmp_path_factory, records, indent):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_text(json.dumps(records, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "CHUNK_CHARACTERS", 7)
        assert [record for record, _ in batch.preview(path)] == records


def test_an_array_on_one_line_may_be_longer_than_a_row(monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_ROW", 100)
    monkeypatch.setattr(text_file, "CHUNK_CHARACTERS", 50)
    Path("a.json").write_text(json.dumps([{"prompt": "a"}] * 100))
    assert prompts("a.json") == ["a"] * 100
    Path("a.json").write_text(json.dumps([{"prompt": "a" * 500}]))
    with pytest.raises(InputError, match="a row of over"):
        prompts("a.json")
    Path("a.json").write_text('[{"prompt": "a"},\n{"prompt": "b"}')
    with pytest.raises(InputError, match=r"line 2.*closing"):
        prompts("a.json")


def as_release_6cb2f68_left_it(records, **settings):
    """A folder in which the first of these records, as that release read them, has an answer."""
    folder = Path("out.jsonl.progress")
    folder.mkdir()
    lines = "".join(json.dumps(record) + "\n" for record in records)
    identity = {"format": 1, "input": hashlib.sha256(lines.encode()).hexdigest()}
    identity |= {"engine": "server", "model": "stand-in", "raw": False, "max_tokens": 256}
    identity |= {"temperature": 0.0, "column": None, "template": None}
    (folder / "run.json").write_text(json.dumps(identity | settings))
    last = {"row": len(records) - 1, "response": "old", "finish_reason": "stop"}
    (folder / "0-of-1.jsonl").write_text(json.dumps(last) + "\n")


def test_an_old_folder_resumes_for_a_file_with_blank_rows(run):
    Path("a.csv").write_text('prompt\na\n""\nb\n')
    as_release_6cb2f68_left_it([{"prompt": "a"}, {"prompt": "b"}])
    assert run(source="a.csv") == 0
    assert run.responses == ["a", "", "old"]


@pytest.mark.parametrize(
    ("name", "content", "old_records", "template", "why"),
    [
        (
            "a.csv",
            "Who,Q: Why?\nBo,Rain\n",
            [{"Who": "Bo", "Q: Why?": "Rain"}],
            "{Who} {Q: Why?}",
            "unfilled",
        ),
        (
            "a.jsonl",
            json.dumps({"prompt": str(TURNS)}),
            [{"prompt": str(TURNS)}],
            None,
            "as plain text",
        ),
        (
            "a.txt",
            "Sort a, text, b\nc, d, e\n",
            [{"Sort a": "c", "text": "d", "b": "e"}],
            None,
            "its commas",
        ),
    ],
)
def test_answers_to_misread_prompts_are_set_aside(
    run, server, name, content, old_records, template, why
):
    Path(name).write_text(content)
    as_release_6cb2f68_left_it(old_records, template=template)
    options = [f"--template={template}"] if template else []
    assert run(*options, "--quiet", source=name) == 0
    assert why in run.printed
    assert "old" not in run.responses
    assert (
        "old" in Path("out.jsonl.progress/set-aside-1/out.jsonl.progress/0-of-1.jsonl").read_text()
    )
    asked = len(server.seen)
    assert run(*options, source=name) == 0
    assert len(server.seen) == asked


def test_an_old_folder_for_a_file_that_the_user_changed_is_refused(run):
    Path("in.txt").write_text("new\n")
    as_release_6cb2f68_left_it([{"prompt": "a"}])
    assert run() == 2
    assert "another input" in run.printed


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "forms.csv",
            {"template": "{Name} said: {What's wrong?} {Q2: Why?}"},
            ["Ann said: The door It sticks"],
        ),
        ("unquoted.tsv", {}, ['"I loved it, he said', "Awful", 'and that was that"', "Fine"]),
        ("inches.tsv", {}, ['The 5" screen', '"Wow" he said']),
        ("commas.txt", {}, 3),
        ("stray_comma.csv", {}, "line 2"),
        ("one_column_gap.csv", {}, ["first", None, "third"]),
        ("pairs.json", {}, "--column"),
        ("qualtrics.csv", {"column": "Q1"}, ["Good", "Bad"]),
        (
            "merged.xlsx",
            {"template": "{product}: {text}"},
            ["Kettle: Too loud", "Kettle: Leaks", "Toaster: Fine"],
        ),
        ("formats.xlsx", {"template": "{pct} {zip}"}, ["25% 01234-5678"]),
        ("chat_in_prompt.csv", {}, ["Hi"]),
        ("words.csv", {}, "--header-row 0"),
        ("false_header.csv", {"header_row": 1, "column": "text"}, ["Why?", "Draw a cat"]),
        ("r_write_table.tsv", {}, ["What is rain?"]),
        ("sharegpt.json", {"column": "conversations"}, ["Bye", "Bye"]),
        ("japanese_iso2022.csv", {}, ["日本の首都はどこですか？"]),
    ],
)
def test_the_collected_files(published_configs, name, options, expected):
    path = published_configs.parent / "inputs" / name
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            prompts(path, **options)
    elif isinstance(expected, int):
        assert prompts(path, **options) == path.read_text().splitlines()[:expected]
    else:
        assert prompts(path, **options) == expected


@pytest.mark.parametrize("chats", [1, 2])
def test_a_chat_with_a_tool_call_is_one_row(chats):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "How is the weather?"},
        {"role": "assistant", "content": None, "tool_calls": [call], "annotations": None},
        {"role": "tool", "tool_call_id": "1", "content": "sunny"},
    ]
    Path("a.jsonl").write_text(chats * f"{json.dumps(chat)}\n")
    assert [messages for _, messages in batch.preview("a.jsonl")] == chats * [chat]


@pytest.mark.parametrize("role", ["nurse", "assistant"])
def test_a_table_with_a_column_named_role_is_no_chat(role):
    rows = [{"role": role, "content": text, "reasoning": "x"} for text in ("Q1", "Q2")]
    Path("a.json").write_text(json.dumps(rows))
    assert prompts("a.json", column="content") == ["Q1", "Q2"]


@pytest.mark.parametrize("column", ["conversation", "messages"])
def test_a_transcript_that_begins_with_a_time_is_text(column):
    Path("a.csv").write_text(f"id,{column}\n1,[10:02] Anna: my login fails\n")
    assert prompts("a.csv", column=column) == ["[10:02] Anna: my login fails"]


def test_a_column_beside_the_prompt_keeps_its_stored_number():
    sheet = openpyxl.Workbook().active
    sheet.append(["prompt", "input"])
    sheet.append(["Hello", 0.12345])
    sheet["B2"].number_format = "0.0"
    sheet.parent.save("a.xlsx")
    assert batch.preview("a.xlsx")[0][0] == {"prompt": "Hello", "input": 0.12345}


def test_a_preview_gives_each_note_once(capsys):
    line = json.dumps({"custom_id": "a", "body": {"model": "a/b", "prompt": "Hello"}})
    Path("a.jsonl").write_text(3 * f"{line}\n")
    batch.preview("a.jsonl", quiet=True)
    assert capsys.readouterr() == ("", "")
    batch.preview("a.jsonl")
    assert capsys.readouterr().err.count("a model of their own") == 1
