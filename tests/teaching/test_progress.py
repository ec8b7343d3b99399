"""A class's progress folder, and `shardlab lessons --status --site FILE`."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from shardlab import exercises, lesson
from shardlab.cli import main
from shardlab.teaching import class_table, progress
from shardlab.teaching.progress import Line

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def site(class_file, monkeypatch):
    path = class_file(lessons=[1, 7], progress="lines")
    progress.prepare(Path("lines"))
    monkeypatch.setenv("SHARDLAB_SITE", path)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    return path


@pytest.fixture
def folder(site, project):
    return project / "lines"


def status(site, capsys):
    capsys.readouterr()
    assert main(["lessons", "--status", "--site", site]) == 0
    return capsys.readouterr().out


def test_a_check_leaves_its_name_time_and_outcome_and_nothing_of_the_answer(site, folder, capsys):
    exercises.check("gpu-hours", ...)
    assert "No learner has tried" in status(site, capsys)
    Path("job.sbatch").write_text("echo 'my private words")
    exercises.check("two-nodes", "job.sbatch", site=object())
    exercises.check("gpu-hours", 30)
    texts = sorted(path.read_text() for path in folder.iterdir())
    assert [text.split("\t")[::2] for text in texts] == [
        ["gpu-hours", "Right\n"],
        ["two-nodes", "Not yet\n"],
    ]
    assert re.search(r"0 of 2 +0 min ago +STUCK 0 min, 1 try\n", status(site, capsys))


def test_the_first_cell_tells_the_learner_only_if_something_is_recorded(
    site, folder, class_file, capsys, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    lesson.start(fetch=False)
    assert "Your instructor sees the name, time and outcome" in capsys.readouterr().out
    class_file(lessons=[1, 7])
    lesson.start(fetch=False)
    exercises.check("gpu-hours", 30)
    assert "instructor" not in capsys.readouterr().out
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("damage", ["gone", "a file", "listable", "not sticky", "no site file"])
def test_a_folder_that_is_unusable_or_not_private_gets_nothing(damage, site, folder, capsys):
    if damage in ("gone", "a file"):
        folder.rmdir()
    if damage == "a file":
        folder.touch()
    if damage in ("listable", "not sticky"):
        folder.chmod(0o1777 if damage == "listable" else 0o733)
    if damage == "no site file":
        Path(site).unlink()
    exercises.check("gpu-hours", 30)
    assert capsys.readouterr().out.startswith("Right")
    assert not folder.is_dir() or list(folder.iterdir()) == []


def test_a_folder_with_other_files_keeps_its_mode(project):
    Path("notes.txt").touch()
    progress.prepare(project)
    assert project.stat().st_mode & 0o7777 == 0o755


def test_learners_neither_read_nor_change_each_others_lines(site, folder, unavailable, capsys):
    if os.geteuid() != 0:
        unavailable("acting as another user needs root")

    def succeeds(script):
        user = {"user": 61001, "group": 61001, "extra_groups": []}
        return subprocess.run(["sh", "-c", script], cwd=folder, **user).returncode == 0

    exercises.check("gpu-hours", 30)
    (line,) = folder.iterdir()
    assert not succeeds("ls")
    for change in (f"rm -f {line.name}", f"mv {line.name} x", f"echo >>{line.name}"):
        assert not succeeds(change)
    assert succeeds(rf"printf 'two-nodes\t{NOW.isoformat()}\tRight\n' >mine")
    assert re.search(r"(?m)^61001 +1 of 2", status(site, capsys))


def test_what_is_no_line_is_left_out(site, folder, capsys, project):
    line = f"two-nodes\t{NOW.isoformat()}\tRight\n"
    (project / "other").write_text(line)
    (folder / "link").symlink_to(project / "other")
    os.mkfifo(folder / "pipe")
    (folder / "folder").mkdir()
    (folder / "empty").touch()
    (folder / "bytes").write_bytes(b"\xff" * 10**6)
    (folder / "escape").write_text(line.replace("Right", "\x1b[2J"))
    (folder / "no time").write_text("two-nodes\t99\tRight\n")
    (folder / "first day").write_text("two-nodes\t0001-01-01T00:00:00+23:00\tRight\n")
    assert "No learner has tried" in status(site, capsys)


def test_the_table_counts_tries_until_a_lab_is_solved_and_names_the_worst_lab():
    history = [
        (50, "ana", "size", "Not yet"),
        (45, "ana", "size", "Right"),
        (44, "ana", "size", "Not yet"),
        (40, "ben", "size", "Not yet"),
        (20, "ana", "nodes", "Not yet"),
        (9, "cy", "nodes", "Not yet"),
        (5, "ana", "nodes", "Not yet"),
        (4, "di", "nodes", "Not checked"),
        (-3, "ed", "an-exercise", "Not yet"),
    ]
    lines = [Line(NOW - timedelta(minutes=ago), *rest) for ago, *rest in history]
    text = class_table.text(lines, {"size": "01", "flags": "05", "nodes": "07"}, NOW)
    assert [re.split(" {2,}", row) for row in text.splitlines()[:6]] == [
        ["Learner", "Solved", "Last check", "Lab 01", "Lab 07"],
        ["ana", "1 of 3", "5 min ago", "solved, 2 tries", "STUCK 20 min, 2 tries"],
        ["ben", "0 of 3", "40 min ago", "STUCK 40 min, 1 try", "-"],
        ["cy", "0 of 3", "9 min ago", "-", "STUCK 9 min, 1 try"],
        ["di", "0 of 3", "4 min ago", "-", "not checked"],
        ["ed", "0 of 3", "0 min ago", "-", "-"],
    ]
    assert "Lab 07 holds up the most people: 2 of 5." in text


@pytest.mark.parametrize(
    ("keys", "words"), [({}, "Add progress ="), ({"progress": "new"}, "shardlab fetch --site")]
)
def test_a_class_without_a_folder_is_told_how_to_get_one(keys, words, class_file, capsys):
    assert main(["lessons", "--status", "--site", class_file(**keys)]) == 2
    assert words in capsys.readouterr().err
