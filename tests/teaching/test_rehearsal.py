"""`shardlab rehearse`."""

import json
import os
import re
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbformat import v4

from shardlab import hub
from shardlab.cli import main
from shardlab.teaching import course_copy, selection

TOKEN = "hf_" + "a1" * 17


@pytest.mark.slow
def test_every_kind_of_ending_is_reported_and_the_rest_go_on(tmp_path, monkeypatch):
    sources = {
        "00_raises": f"raise OSError('[Errno 122] Disk quota exceeded: https://h/?token={TOKEN}')",
        "01_dies": "import os; os._exit(1)",
        "02_hangs": "import time; time.sleep(600)",
        "03_passes": "SUBMIT = False\n"
        "import os; print('submit', SUBMIT, os.environ['PYTHONNOUSERSITE'])",
    }
    (tmp_path / "notebooks").mkdir()
    for name, source in sources.items():
        metadata = {"kernelspec": {"name": "shardlab", "display_name": "shardlab"}}
        notebook = v4.new_notebook(cells=[v4.new_code_cell(source)], metadata=metadata)
        nbformat.write(notebook, tmp_path / f"notebooks/{name}.ipynb")
    monkeypatch.setattr(course_copy, "COURSE", tmp_path)
    monkeypatch.setattr(selection, "COURSE", tmp_path)
    assert main(["rehearse", "2", "--folder", str(tmp_path / "a"), "--minutes", "0.05"]) == 1
    assert "| 02_hangs | OUT OF TIME |" in (tmp_path / "a/report.md").read_text()

    assert main(["rehearse", "00", "01", "03", "--folder", str(tmp_path / "b"), "--submit"]) == 1
    report = (tmp_path / "b/report.md").read_text()
    for expected in (
        "1 of 3 lessons passed",
        "In cell 1",
        "Fix:",
        "kernel died",
        "submit True 1 |",
        "torch 2.",
    ):
        assert expected in report
    assert TOKEN not in report

    site = tmp_path / "class.toml"
    site.write_text(f'lessons = [3]\nmodels = "{tmp_path}/models"\n')
    (tmp_path / "models/models--a--b").mkdir(parents=True)
    assert main(["rehearse", "--site", str(site), "--folder", str(tmp_path / "c")]) == 1
    report = (tmp_path / "c/report.md").read_text()
    assert "1 of 1 lessons passed. **The class is not ready" in report
    assert "| no jobs | submit False 1 |" in report
    assert re.search(r"PROBLEM +staged", report)


@pytest.mark.full
def test_real_lessons_run_offline_from_a_staged_folder(tmp_path):
    models = tmp_path / "models"
    subprocess.run(["shardlab", "fetch", hub.SMALL_MODEL, "--into", models], check=True)
    command = ["shardlab", "rehearse", "00", "03", "11"]
    command += ["--models", models, "--folder", tmp_path / "run"]
    done = subprocess.run(command, env=os.environ | {"HF_HOME": str(tmp_path / "empty")})
    report = (tmp_path / "run/report.md").read_text()
    assert done.returncode == 0, report
    assert "3 of 3 lessons passed" in report
    assert "| practice cluster, in namespaces |" in report
    assert "measured here" in report.partition("## What the lessons measured")[2]
    assert str(Path.home()) not in report
    first_lesson = nbformat.read(next(tmp_path.glob("run/notebooks/00*")), 4)
    assert "/models/models--" in json.dumps(first_lesson)
