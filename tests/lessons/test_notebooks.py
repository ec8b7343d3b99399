"""The lessons as committed, and the learner's copy of them."""

import ast
import json
import re
import subprocess
import symtable
from collections import Counter

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from shardlab import exercises, memory
from shardlab_dev.running import LESSONS

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def cells(path, tag=None):
    all_cells = nbformat.read(path, 4).cells
    if tag is None:
        return all_cells
    return [cell for cell in all_cells if tag in cell.metadata.get("tags", [])]


def outputs_of(path):
    outputs = []
    for cell in cells(path):
        outputs += cell.get("outputs", [])
    return outputs


def text_of(output):
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def exercise_names(path, tag, function):
    """The name that each cell with this tag passes to the function."""
    return [re.findall(rf'{function}\("([\w-]+)"', cell.source)[0] for cell in cells(path, tag)]


def checked_names(path):
    code = "\n".join(cell.source for cell in cells(path) if cell.cell_type == "code")
    return re.findall(r'(?m)^check\("([\w-]+)"', code)


@each_lesson
def test_a_lesson_has_its_parts(path):
    is_first = path.name.startswith("00")
    opening = rf"(?s)# {path.name[:2]} · [^\n]+\?\n.*\*\*Time:\*\*.*\*\*You need:\*\*"
    assert re.match(opening, cells(path)[0].source)
    assert nbformat.read(path, 4).metadata.kernelspec.name == "shardlab"

    assert cells(path, "exercise")
    assert checked_names(path) == exercise_names(path, "solution", "confirm")
    assert all(cell.metadata.jupyter.source_hidden for cell in cells(path, "solution"))

    pictures = [output for output in outputs_of(path) if "image/png" in output.get("data", {})]
    assert len(pictures) >= (1 if is_first else 2)
    assert all(picture.metadata["image/png"]["alt"] for picture in pictures)
    for target in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text()):
        assert (path.parent / target).exists()


@each_lesson
def test_a_lesson_ends_in_a_recipe_that_stands_alone(path):
    (recipe,) = cells(path, "recipe")
    assert recipe == cells(path)[-1]
    assert re.search("#.* ?pip install |# Nothing to install", recipe.source)
    assert "shardlab" not in recipe.source
    if recipe.source.startswith("#!"):
        linter = ["shellcheck", "-"]
    else:
        linter = ["ruff", "check", "--isolated", "--select=F", "-"]
    done = subprocess.run(linter, input=recipe.source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@each_lesson
def test_stored_outputs_are_clean(path):
    assert path.stat().st_size < 320_000
    code = [cell for cell in cells(path) if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = outputs_of(path)
    assert "widget-view" not in json.dumps(outputs)
    text = "".join(text_of(output) for output in outputs)
    assert not re.search(r"/(root|home|work|Users)/|site-packages|\x1b|\r", text)
    assert "Traceback" not in text or path.stem == "10_it_broke"
    stderr = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert stderr.count("\n") <= 3


@each_lesson
def test_a_lesson_has_one_lab_with_hints_before_its_solution(path):
    (lab,) = cells(path, "lab")
    (name,) = set(checked_names(path)) & set(exercises.LABS)
    rest = cells(path)[cells(path).index(lab) :]
    solution = next(index for index, cell in enumerate(rest) if "confirm(" in cell.source)
    assert f'confirm("{name}"' in rest[solution].source
    assert rest[solution - 1].source.count("<details><summary>Hint") >= 2
    minutes = re.search(r"\*\*Time:\*\* about (\d+) minutes, with the lab", cells(path)[0].source)
    assert int(minutes[1]) <= 45


def names_read(scope, assigned):
    """The notebook's variables that a cell takes from another, or that its functions read later."""
    names = set()
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global() and symbol.get_name() not in assigned:
            names.add(symbol.get_name())
    for inner in scope.get_children():
        runs_at_once = inner.get_name() in ("listcomp", "dictcomp", "setcomp", "genexpr")
        names |= names_read(inner, assigned if runs_at_once else set())
    return names


def names_with_two_meanings(sources):
    """The variables that are read across cells, although more than one cell sets them."""
    setters = Counter()
    read = set()
    for source in map(TransformerManager().transform_cell, sources):
        scope = symtable.symtable(source.replace("await ", ""), "cell", "exec")
        assigned = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_assigned()}
        setters.update(assigned)
        read |= names_read(scope, assigned)
    return sorted(name for name in read if setters[name] > 1)


@each_lesson
def test_no_cell_changes_a_variable_under_an_earlier_cell(path):
    """So a learner may go back to any cell, and it means what it meant the first time."""
    sources = [cell.source for cell in cells(path) if cell.cell_type == "code"]
    assert names_with_two_meanings(sources) == []


def numbers_typed_twice(source):
    """The numbers that a cell computes with, and that a title or a printed text repeats."""
    tree = ast.parse(TransformerManager().transform_cell(source))
    used, shown = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value > 2:
            used.add(node.value)
        is_label = isinstance(node, ast.keyword) and node.arg in ("title", "source", "x", "y")
        if is_label or (isinstance(node, ast.Call) and ast.unparse(node.func) == "print"):
            texts = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            words = " ".join(text for text in texts if " " in str(text)).replace(",", "")
            shown.update(map(int, re.findall(r"(?<![\w.-])\d+(?![\w.%-])", words)))
    return used & shown


@each_lesson
def test_an_output_follows_a_changed_number(path):
    assert numbers_typed_twice("f(8192)\nprint(f'{n} of 8,192 tokens')") == {8192}
    for cell in cells(path):
        if cell.cell_type == "code":
            assert numbers_typed_twice(cell.source) == set(), cell.source


def test_a_recipe_that_redefines_a_function_is_found():
    sources = ["def answer_all(): pass", "answer_all()", "def answer_all(model): pass"]
    assert names_with_two_meanings(sources) == ["answer_all"]
    assert names_with_two_meanings(["for x in 'a': print(x)", "x = 1\nprint(x)"]) == []


def test_lesson_07s_recipe_is_the_short_script(root):
    script = (root / "slurm/short.sbatch").read_text()
    assert cells(LESSONS[7])[-1].source.strip() == script.strip()
    assert len([line for line in script.splitlines() if line.strip()]) <= 28


def test_lesson_16s_recipe_is_its_labs_solution(root):
    script = (root / "slurm/own_client.sbatch").read_text()
    assert cells(LESSONS[16])[-1].source.strip() == script.strip()


def test_lesson_09_quotes_the_planners_cache():
    plan = memory.plan("Llama-3.1-8B", "L4", max_model_len=4096, gpu_memory_utilization=0.95)
    tokens = plan.kv_tokens
    text = "\n".join(cell.source for cell in cells(LESSONS[9]))
    assert f"one L4 holds {tokens:,} tokens" in text
    assert f"({tokens:_} // 4096)" in text
