"""A learner's copy as release 2eace0f made it, with the labs that were solved in it."""

import datetime
import json
import os
import subprocess
import sys

import nbformat
import pytest

from shardlab.cli import main

RELEASE = "2eace0f"
OLD_13 = "notebooks/13_how_fast.ipynb"
SOLVED_ON = datetime.datetime(2026, 12, 1, 12)


@pytest.fixture
def copy(root, tmp_path, unavailable):
    """Made by that release's own `shardlab lessons`."""
    release = tmp_path / "release"
    release.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=root, capture_output=True)
    if archive.returncode:
        unavailable(f"this needs a checkout whose history has commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    folder = tmp_path / "my course"
    command = [sys.executable, "-m", "shardlab", "lessons", folder]
    subprocess.run(command, cwd=release / "helpers", check=True)
    assert len(list(folder.glob("notebooks/*.ipynb"))) == 14
    return folder


def solve(copy, lesson):
    """Leave the record that the release wrote for this lesson's lab: a file with its name."""
    cells = nbformat.read(lesson, 4).cells
    lab = next(n for n, cell in enumerate(cells) if "lab" in cell.metadata.get("tags", []))
    code = "\n" + "\n".join(cell.source for cell in cells[lab:])
    record = copy / "notebooks/.solved" / code.split('\ncheck("')[1].split('"')[0]
    record.parent.mkdir(exist_ok=True)
    record.touch()
    os.utime(record, (SOLVED_ON.timestamp(), SOLVED_ON.timestamp()))


def solved_lessons(copy, capsys):
    capsys.readouterr()
    assert main(["lessons", str(copy), "--status"]) == 0
    lines = capsys.readouterr().out.splitlines()
    return [line.split()[-1][:2] for line in lines if line.startswith("solved 2026-12-01")]


def test_every_solved_lab_still_counts_and_that_of_lesson_13_is_now_lesson_14s(copy, capsys):
    for lesson in copy.glob("notebooks/*.ipynb"):
        solve(copy, lesson)
    expected = [f"{number:02}" for number in (*range(13), 14)]
    assert solved_lessons(copy, capsys) == expected
    assert main(["lessons", str(copy), "--update"]) == 0
    assert solved_lessons(copy, capsys) == expected


def test_an_update_adds_lesson_14_and_the_recorded_runs_and_keeps_work_in_lesson_13(copy, root):
    notebook = nbformat.read(copy / OLD_13, 4)
    notebook.cells[1].source += "\n# my notes"
    nbformat.write(notebook, copy / OLD_13)
    work = (copy / OLD_13).read_bytes()

    assert main(["lessons", str(copy), "--update"]) == 0
    assert (copy / OLD_13).read_bytes() == work
    assert "slow_job(site)" in (copy / "notebooks/14_why_is_my_server_slow.ipynb").read_text()
    recorded = "notebooks/recorded.json"
    assert json.loads((copy / recorded).read_text()) == json.loads((root / recorded).read_text())
