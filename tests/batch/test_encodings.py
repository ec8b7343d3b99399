"""Which encoding a file of prompts is read in."""

from pathlib import Path

import pytest

from shardlab import batch
from shardlab.batch.read.formats import text_file
from shardlab.plumbing.text_encoding import UNICODE_OR_WESTERN, encoding_of

PLAIN_LINES = "What is the capital of France?\n" * 20_000
HUNGARIAN = "Mi Olaszország fővárosa?\nMiért zöld a fű?\nHol van a legnagyobb erdő?"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Größe, Maße und „Übung“ – für 5 €"),
        ("cp1252", "¿Qué día es mañana? L’œuvre à côté"),
        ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy"),
        ("cp1250", "Zażółć gęślą jaźń, proszę"),
        ("cp1250", HUNGARIAN),
        ("cp1254", "Türkiye'nin başkenti neresidir? Nasılsın"),
        ("cp1251", "Какая столица у Франции и почему этот город стал таким известным?"),
        ("cp932", "フランスの首都はどこですか。また、その理由を簡単に説明してください。"),
        ("iso2022_jp", "空はなぜ青いのですか。"),
        ("gb18030", "法国的首都是哪里？请用一句话回答这个问题，并且说明你的理由。"),
        ("cp949", "프랑스의 수도는 어디입니까? 한 문장으로 대답해 주세요."),
    ],
)
def test_an_old_encoding_is_read_with_a_note_and_an_example(run, encoding, text):
    Path("in.txt").write_bytes(text.encode(encoding))
    assert run() == 0
    assert run.responses == text.splitlines()
    assert "not UTF-8" in run.printed
    assert text[:10] in run.printed


def test_the_encoding_option_decides(run):
    Path("in.txt").write_bytes("Да".encode("cp866"))
    assert run("--encoding=cp866") == 0
    assert run.responses == ["Да"]
    assert run("--encoding=cp0") == 2
    assert "cp0 is unknown" in run.printed


@pytest.mark.parametrize(
    "text",
    [
        '<meta charset="windows-1251"> What does this tag do?',
        '<meta charset="windows-1251"> Is it right for a café?',
        "\x1b[31mERROR\x1b[0m disk full",
        "\x1b[1mcafé\x1b(B\x1b[m \x07\x08 a\x01b",
        "MZ is the code of which country?",
        "Is 1+AGE-2 a number, and what is ~{<:Ky2;S{#,~}?",
        "Why does my log have \x1b[31m in it? " + "It is a long log. " * 10 + "Thanks.",
    ],
)
def test_utf8_that_resembles_something_else_is_read_without_a_note(run, text):
    Path("in.txt").write_text(text, encoding="utf-8")
    assert run() == 0
    assert run.responses == [text]
    assert "not UTF-8" not in run.printed


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [
        ("utf-8", "café"),
        ("utf-16-le", "café"),
        ("utf-32", "上 😊"),
        ("cp1252", "café crème"),
        ("iso2022_jp", "空はなぜ青いのですか。"),
    ],
    ids=lambda value: ascii(value[:10]),
)
def test_the_last_lines_of_a_large_file_decide_too(tmp_path, encoding, ending):
    path = tmp_path / "in.txt"
    path.write_bytes((PLAIN_LINES + ending).encode(encoding))
    texts = [chat[0]["content"] for _, chat in batch.preview(path)]
    assert texts == [*PLAIN_LINES.splitlines(), ending]


@pytest.mark.parametrize("good_lines", [3, 50_000])
def test_utf8_with_a_damaged_line_is_refused_and_not_garbled(run, good_lines):
    Path("in.txt").write_bytes("Où est le café ?\n".encode() * good_lines + b"th\xe9\n")
    assert run() == 2
    assert "as UTF-8" in run.printed


def test_past_the_examined_part_utf8_is_read_and_another_encoding_must_be_named(run, monkeypatch):
    monkeypatch.setattr(text_file, "EXAMINED_BYTES", 8)
    Path("in.txt").write_bytes("Why is it so?\ncafé".encode())
    assert run() == 0
    assert run.responses == ["Why is it so?", "café"]
    Path("in.txt").write_bytes("Why is it so?\nthé".encode("cp1252"))
    assert run("--overwrite") == 2
    assert "give its --encoding" in run.printed
    assert run("--overwrite", "--encoding=cp1252") == 0
    assert run.responses == ["Why is it so?", "thé"]


def test_only_a_candidate_is_chosen():
    content = HUNGARIAN.encode("cp1250")
    assert encoding_of(content) == "cp1250"
    assert encoding_of(content, UNICODE_OR_WESTERN) == "cp1252"
    assert encoding_of(bytes(range(256))) is None
