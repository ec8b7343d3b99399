import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardlab import InputError
from shardlab.cli import main
from shardlab.diagnosis import explain, explain_text
from shardlab.diagnosis.reading import blocks

ERROR = "OSError: [Errno 122] Disk quota exceeded"
LOG = f"starting é\nloading\n{ERROR}\nsrun: error: n: task 0: Exited with exit code 1\n"
COLOURED = LOG.replace("OSError", "\x1b[0;31mOSError\x1b[0m").replace("quota", "\x1b[1mquota")
RAY_PREFIX = "\x1b[36m(RayWorkerWrapper pid=3, ip=10.0.0.2)\x1b[0m"
FORMS = {
    "CRLF": LOG.replace("\n", "\r\n").encode(),
    "UTF-8 with a mark": LOG.encode("utf-8-sig"),
    "UTF-16": LOG.encode("utf-16"),
    "UTF-16 without a mark": LOG.encode("utf-16-le"),
    "Latin-1": LOG.encode("latin-1"),
    "stray bytes": b"\xff\0\x80" + LOG.encode(),
    "gzip": gzip.compress(LOG.encode()),
    "colours": COLOURED.encode(),
    "colours without their escapes": LOG.replace("OSError", "[0;31mOSError[0m").encode(),
    "a progress bar": LOG.replace("OSError", " 10%|#  |\r 20%|## |\rOSError").encode(),
    "srun's labels": "".join(f" 3: {line}" for line in LOG.splitlines(keepends=True)).encode(),
    "Ray's prefix": LOG.replace("OSError", f"{RAY_PREFIX} OSError").encode(),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_a_log_reads_the_same_in_any_form(data, tmp_path):
    (tmp_path / "log").write_bytes(data)
    first = explain(tmp_path / "log")[0]
    assert (first.line, first.text, first.title) == (3, ERROR, "Disk or quota full")


@pytest.mark.parametrize("size", [100, 127, 256, 1000])
def test_where_blocks_end_makes_no_difference(size, monkeypatch):
    log = (
        "INFO fine\n" * 90
        + '  File "a.py", line 1, in load_model\n'
        + "  more\n" * 30
        + "CUDA out of memory\nbye\n"
    )
    monkeypatch.setattr(blocks, "BLOCK", size)
    (finding,) = explain_text(log)
    assert finding.line == 122
    assert finding.title == "Out of memory while loading the weights"
    assert [found.line for found in explain_text(f"one\n{'x ' * 2990}{ERROR}{' x' * 3000}")] == [2]


@pytest.mark.parametrize(
    "filler",
    [f"OSError: Broken pipe {'x' * 700}\n", f"Error {'x' * 700} "],
    ids=["lines", "one line"],
)
def test_memory_does_not_grow_with_the_log(filler, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 2**16)
    explain_text(filler + ERROR)  # loads the catalogue
    log = tmp_path / "log"
    log.write_text(filler * 3000 + f"\n{ERROR}\n")
    tracemalloc.start()
    try:
        assert explain(log)[0].text == ERROR
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < log.stat().st_size
    finally:
        tracemalloc.stop()


def test_one_error_is_found_among_many_warnings_of_the_same_words():
    warnings = "WARNING 05-02 10:00:00 [a.py:1] if you see Segmentation fault, say so\n" * 500
    assert [found.line for found in explain_text(f"{warnings}Segmentation fault\n")] == [501]


@settings(max_examples=40)
@given(
    st.binary().map(lambda data: data.decode("latin-1")),
    st.binary().map(lambda data: data.decode("utf-8", "replace")),
)
def test_nothing_unprintable_or_secret_is_echoed(before, after):
    token = "hf_" + "a1B2" * 8
    error = f"openai.NotFoundError: The model `{token}` does not exist"
    findings = explain_text(f"{before}\n{error} \x1b]0;x\x07\x9b {after}")
    assert findings
    for finding in findings:
        assert f"{finding.text}{finding.cause}{finding.process}".isprintable()
    assert "a1B2" not in repr(findings)


def test_the_command_reads_standard_input_without_heavy_imports():
    code = (
        "import sys; from shardlab.cli import main; "
        "main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "explain", "-", "--json"],
        input=FORMS["gzip"],
        capture_output=True,
    )
    first = json.loads(done.stdout)["findings"][0]
    assert done.returncode == 0
    assert first["line"] == 3
    assert "HF_HOME" in first["fix"]
    assert "quota" in first["cause"]


@pytest.mark.parametrize(
    ("flags", "out"),
    [([], "No fault found in this log.\n"), (["--json"], '{"findings": [], "warnings": []}\n')],
)
def test_no_fault_is_no_error(flags, out, tmp_path, capsys):
    (tmp_path / "log").write_text("fine\n")
    assert main(["explain", str(tmp_path / "log"), *flags]) == 0
    assert capsys.readouterr().out == out


@pytest.mark.parametrize("name", ["missing", ".", "cut.gz", "log.zip"])
def test_what_cannot_be_read_is_bad_input(name, tmp_path, capsys):
    (tmp_path / "cut.gz").write_bytes(FORMS["gzip"][:20])
    (tmp_path / "log.zip").write_bytes(b"PK\x03\x04....")
    assert main(["explain", str(tmp_path / name)]) == 2
    assert capsys.readouterr().err.startswith(f"shardlab: Cannot read {tmp_path / name}: ")


@pytest.mark.parametrize("name", ["~nosuchuser/x", "x" * 5000], ids=["unknown user", "too long"])
def test_an_impossible_path_is_bad_input(name, capsys):
    assert main(["explain", name]) == 2
    assert capsys.readouterr().err.startswith(f"shardlab: Cannot read {name}: ")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "log").write_bytes(LOG.encode())
    assert explain("~/log")[0].text == ERROR


def test_text_in_place_of_a_path_is_sent_to_explain_text():
    with pytest.raises(InputError, match="explain_text"):
        explain(LOG)
