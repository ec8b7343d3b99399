"""The learner's copy of the course, and `shardlab lessons --update`."""

import json
import re
import subprocess
import sys

import nbformat
import pytest

from shardlab.cli import main
from shardlab.teaching import course_copy, selection
from shardlab_dev.running import LESSONS

SEVEN = "notebooks/07_several_nodes.ipynb"
NEW_SEVEN = "notebooks/07_several_nodes.new.ipynb"
ONE = "notebooks/01_will_it_fit.ipynb"


def cells(path):
    return nbformat.read(path, 4).cells


def sources(path):
    return [cell.source for cell in cells(path)]


def test_the_copy_has_no_outputs_and_never_overwrites(tmp_path, root):
    assert main(["lessons", str(tmp_path)]) == 0
    mine = tmp_path / "notebooks" / LESSONS[0].name
    deleted = tmp_path / "notebooks" / LESSONS[1].name
    assert sources(mine) == sources(LESSONS[0])
    assert not any(cell.get("outputs") for cell in cells(mine))
    job_script = "slurm/serve.sbatch"
    assert (tmp_path / job_script).read_bytes() == (root / job_script).read_bytes()
    mine.write_text("my work")
    deleted.unlink()
    assert main(["lessons", str(tmp_path)]) == 0
    assert mine.read_text() == "my work"
    assert deleted.exists()


def test_a_copy_onto_a_file_is_refused(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["lessons", str(tmp_path / "file")]) == 2
    assert "Choose a folder" in capsys.readouterr().err


@pytest.fixture
def old_copy(root, tmp_path, unavailable):
    """The files that the first release copied."""
    patterns = ["notebooks/*.ipynb", "notebooks/*.csv", ":(glob)slurm/*.s[bh]*"]
    archive = subprocess.run(
        ["git", "archive", "6cb2f68", "--", *patterns], cwd=root, capture_output=True
    )
    if archive.returncode:
        unavailable("this needs a checkout whose history has commit 6cb2f68")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    return tmp_path


def lessons(folder, capsys, *options):
    assert main(["lessons", str(folder), *options]) == 0
    return capsys.readouterr().out


def edit(path, text="# my notes"):
    notebook = nbformat.read(path, 4)
    notebook.cells[1].source += f"\n{text}"
    nbformat.write(notebook, path)


def run_and_save(path):
    """What JupyterLab changes when a learner runs every cell."""
    notebook = nbformat.read(path, 4)
    notebook.cells[1].outputs = [nbformat.v4.new_output("stream", text="my output")]
    notebook.cells[1].execution_count = 99
    notebook.cells.append(nbformat.v4.new_code_cell(""))
    notebook.metadata.language_info.version = "3.14.0"
    path.write_text(json.dumps(notebook))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_current(folder, name, root, under=None):
    copied = folder / (under or name)
    if copied.suffix == ".ipynb":
        return sources(copied) == sources(root / name)
    return copied.read_bytes() == (root / name).read_bytes()


def test_without_the_flag_nothing_is_overwritten_and_newer_lessons_are_announced(old_copy, capsys):
    before = contents(old_copy)
    assert "--update" in lessons(old_copy, capsys)
    assert before.items() <= contents(old_copy).items()
    assert (old_copy / "notebooks" / LESSONS[-1].name).exists()


def test_a_copy_that_was_only_run_is_replaced_whole(old_copy, root, capsys):
    run_and_save(old_copy / ONE)
    assert f"Replaced {ONE}" in lessons(old_copy, capsys, "--update")
    for pattern in ("notebooks/*.ipynb", "notebooks/*.csv", "slurm/*.sbatch", "slurm/*.sh"):
        for ours in root.glob(pattern):
            assert is_current(old_copy, ours.relative_to(root), root), ours
    assert not list(old_copy.rglob("*.new*"))
    assert "--update" not in lessons(old_copy, capsys)


def test_a_changed_lesson_is_kept_with_the_job_script_that_it_reads(old_copy, root, capsys):
    edit(old_copy / SEVEN)
    kept = [old_copy / SEVEN, old_copy / "slurm/serve.sbatch"]
    before = [path.read_bytes() for path in kept]
    printed = lessons(old_copy, capsys, "--update")
    assert [path.read_bytes() for path in kept] == before
    assert re.search(f"Kept {SEVEN}.*changed.*{NEW_SEVEN}", printed)
    assert re.search(f"Kept slurm/serve.sbatch.*{SEVEN} reads", printed)
    assert is_current(old_copy, SEVEN, root, under=NEW_SEVEN)
    assert is_current(old_copy, "slurm/serve.sbatch", root, under="slurm/serve.new.sbatch")
    assert is_current(old_copy, ONE, root)

    edit(old_copy / NEW_SEVEN)
    after_first_update = contents(old_copy)
    assert "--update" not in lessons(old_copy, capsys)
    lessons(old_copy, capsys, "--update")
    assert contents(old_copy) == after_first_update


def test_a_later_release_never_replaces_work_in_an_earlier_new_version(
    old_copy, root, tmp_path_factory, monkeypatch, capsys
):
    edit(old_copy / SEVEN)
    lessons(old_copy, capsys, "--update")
    edit(old_copy / NEW_SEVEN, "# work in the new version")
    later = tmp_path_factory.mktemp("later")
    lessons(later, capsys)
    for name in (SEVEN, ONE):
        edit(later / name, "# a later release")
    monkeypatch.setattr(course_copy, "COURSE", later)
    monkeypatch.setattr(selection, "COURSE", later)

    printed = lessons(old_copy, capsys, "--update")
    assert "work in the new version" in (old_copy / NEW_SEVEN).read_text()
    assert is_current(old_copy, SEVEN, later, under="notebooks/07_several_nodes.new2.ipynb")
    assert f"Replaced {ONE}" in printed


def test_work_in_a_current_lesson_is_no_reason_for_a_new_version(tmp_path, capsys):
    lessons(tmp_path, capsys)
    edit(tmp_path / SEVEN)
    assert "Nothing in it has a newer version" in lessons(tmp_path, capsys, "--update")


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"cells": 3}', b"\xff\xfe"])
def test_a_damaged_lesson_or_record_loses_nothing(damage, old_copy, root, capsys):
    for name in (SEVEN, ".shardlab-copy.json"):
        (old_copy / name).write_bytes(damage)
    lessons(old_copy, capsys, "--update")
    assert (old_copy / SEVEN).read_bytes() == damage
    assert is_current(old_copy, SEVEN, root, under=NEW_SEVEN)


def run_in_lesson_01(folder, code):
    """Run the lab's solution and then `code`, in a process of its own, as a kernel is."""
    solution = next(source for source in sources(folder / ONE) if "def size_gib_solved" in source)
    program = f"from shardlab.exercises import check, confirm\n{solution}\n{code}"
    subprocess.run([sys.executable, "-c", program], cwd=folder / "notebooks", check=True)


def test_status_counts_a_solved_lab_but_no_solution_and_no_wrong_try(tmp_path, capsys):
    lessons(tmp_path, capsys)
    run_in_lesson_01(tmp_path, "check('size-a-model', lambda *_: (1.0, 1.0))")
    assert f"0 of {len(LESSONS)} labs" in lessons(tmp_path, capsys, "--status")

    run_in_lesson_01(tmp_path, "check('size-a-model', size_gib_solved)")
    *lines, total = lessons(tmp_path, capsys, "--status").splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("solved")] == ["01_will_it_fit"]
    assert total.startswith(f"1 of {len(LESSONS)} labs")


def test_status_makes_no_folder(tmp_path):
    assert main(["lessons", str(tmp_path / "missing"), "--status"]) == 2
    assert not (tmp_path / "missing").exists()
