"""What `check` and `confirm` do for every exercise and lab, and that the lessons match them."""

import math
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest

from shardlab import InputError, ShardlabError, exercises
from shardlab.exercises import check, confirm
from shardlab_dev.running import LESSONS

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
each_exercise = pytest.mark.parametrize("name", exercises.EXERCISES)
SERVES = "#!/bin/bash\nvllm serve $MODEL $FLAGS -pp 2 --uds $(mktemp -d)/api.sock\n"


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def checked_names(path):
    code = "\n".join(cell.source for cell in code_cells(path))
    return re.findall(r'(?m)^check\("([\w-]+)"', code)


def test_each_lesson_has_a_module_with_its_name():
    modules = [module.__name__ for module in exercises.LESSONS]
    assert modules == [f"shardlab.exercises.lesson_{path.stem}" for path in LESSONS]


@each_lesson
def test_a_lesson_calls_the_checks_of_its_module_and_no_others(path):
    module = getattr(exercises, f"lesson_{path.stem}")
    assert sorted(checked_names(path)) == sorted([*module.EXERCISES, module.LAB])


def test_no_two_checks_have_one_name():
    names = [name for path in LESSONS for name in checked_names(path)]
    assert sorted(names) == sorted({*exercises.EXERCISES, *exercises.LABS})


@each_lesson
def test_an_untouched_exercise_is_not_tried_and_the_next_cell_solves_it(path, capsys):
    cells = code_cells(path)
    variables = {"check": check, "confirm": confirm, "math": math, "GiB": 2**30}
    places = [n for n, cell in enumerate(cells) if "exercise" in cell.metadata.get("tags", [])]
    assert places
    for place in places:
        exec(cells[place].source, variables)
        assert capsys.readouterr().out.startswith("Not tried yet")
        assert "confirm(" in cells[place + 1].source
        exec(cells[place + 1].source, variables)  # a wrong solution raises
        assert capsys.readouterr().out == "", "a solution reveals nothing"


@each_exercise
def test_nonsense_is_wrong_and_never_stops_the_notebook(name, tries):
    exercise = tries(name)
    exercise.not_tried(...)
    exercise.not_tried(None)
    values = (object(), "text", -1.5, [], {})
    functions = (lambda: 1, lambda *_: None, lambda *_: np.zeros((2, 2)))
    for nonsense in (*values, *functions):
        exercise.wrong(nonsense, "")


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("where-to-download", " C "),
        ("where-to-download", "c."),
        ("layout", [4, 5]),
        ("tp-sizes", [4, 2, 1]),
        ("kv-bytes", np.int64(262144)),
        ("kv-bytes", (262, 144)),
        ("kv-bytes", "262,144"),
        ("context-for-users", (4, 000)),
    ],
)
def test_answers_may_take_any_natural_form(name, answer, tries):
    tries(name).right(answer)


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        ("padded-tokens", lambda lengths, new: new / 0, "ZeroDivisionError.*rectangle"),
        ("padded-tokens", lambda lengths, new: None, "`return` missing"),
        ("padded-tokens", lambda lengths, new: 5, r"\[10, 10, 4000\], 50 it gave 5"),
        ("padded-tokens", 12150, "the function itself"),
        ("gpu-hours", "30 hours", "That is text"),
    ],
)
def test_a_slip_in_python_is_named(name, answer, words, tries):
    tries(name).wrong(answer, words)


def test_a_function_that_changes_its_arguments_does_not_change_the_next_try(tries):
    exercise = tries("padded-tokens")
    exercise.wrong(lambda lengths, new: lengths.pop(), "10, 10, 4000")
    exercise.wrong(lambda lengths, new: 0, "10, 10, 4000")


def test_a_wrong_or_empty_solution_fails():
    with pytest.raises(ShardlabError, match="fails"):
        confirm("layout", (5, 4))
    with pytest.raises(ShardlabError, match="empty"):
        confirm("layout", ...)


@pytest.mark.slow
def test_a_labs_solution_runs_until_the_learner_has_solved_it(without_slurm, saved, capsys):
    def printed_by(function, answer):
        function("broken-job", answer, site=without_slurm)
        return capsys.readouterr().out

    Path("lesson.ipynb").touch()
    record = Path(".solved/broken-job")
    assert "Not tried yet" in printed_by(check, ...)
    assert "Not yet" in printed_by(check, "no such file")
    assert "With our solution" in printed_by(confirm, saved(SERVES))
    assert not record.exists()
    assert "Right" in printed_by(check, saved(SERVES))
    assert record.exists()
    assert "is not run" in printed_by(confirm, "no such file")


def test_a_solution_that_cannot_be_checked_here_says_so(without_slurm, saved, capsys):
    confirm("two-nodes", saved(SERVES), site=without_slurm)
    assert capsys.readouterr().out.startswith("Not checked")


@pytest.mark.parametrize("function", [check, confirm])
def test_a_check_of_an_older_lesson_says_how_to_update(function):
    with pytest.raises(InputError, match=r"'left-pad'.*shardlab lessons DIR --update"):
        function("left-pad", ...)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean kv-bytes"):
        check("kv_bytes", 1)


def test_a_check_without_its_arguments_says_where_to_find_them():
    with pytest.raises(InputError, match=r"'engine'.*solution's last line"):
        check("room-for-a-crowd", "vllm serve x")


def test_importing_the_checks_loads_no_torch():
    code = "import sys, shardlab.exercises; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
