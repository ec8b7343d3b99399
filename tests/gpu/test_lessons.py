"""The real cells of the lessons that load a model into the kernel, on random weights."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab.plumbing.units import GIB, MIB

pytestmark = pytest.mark.needs("IPython", "matplotlib", "pydantic")

RUNNER = Path(__file__).with_name("run_lesson.py")
RECORDED = Path(__file__).parents[2] / "notebooks/recorded.json"
TIMEOUT_S = 1800
MOST_LIVE_BYTES = 16 * 1024  # the libraries keep a few small tables; one tiny matrix has 32 KiB
MOST_RESERVED_BYTES = 256 * MIB  # cuBLAS keeps a workspace of up to 32 MiB for each stream
MOST_FIGURE_CHARACTERS = 330


def run(notebook, folder, *options):
    results = folder / "results.jsonl"
    results.touch()
    shutil.copy(RECORDED, folder)
    command = [sys.executable, RUNNER, notebook, results, *options]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, timeout=TIMEOUT_S)
    cells = [json.loads(line) for line in results.read_text().splitlines()]
    assert done.returncode == 0, f"The process ended with {done.returncode} after {cells[-1:]}"
    return cells


def faults(cells):
    errors = []
    leaks = []
    for cell in cells:
        if cell["error"]:
            print(cell["printed"])
            errors.append(f"cell {cell['cell']}: {cell['error']}")
        for reading in cell["readings"]:
            where = f"cell {cell['cell']}, {reading['moment']}"
            if reading["live"] > MOST_LIVE_BYTES:
                leaks.append(f"{where}: {reading['live'] / MIB:,.2f} MiB of tensors are alive")
            elif reading["reserved"] > MOST_RESERVED_BYTES:
                leaks.append(f"{where}: {reading['reserved'] / MIB:,.0f} MiB stay reserved")
    return errors + leaks  # an error comes first, because it keeps its tensors alive


def summary(cells):
    slowest = max(cells, key=lambda cell: cell["seconds"])
    seconds = sum(cell["seconds"] for cell in cells)
    text = f"{seconds:.0f} s, of which {slowest['seconds']:.0f} s in cell {slowest['cell']}"
    if not cells[0]["gpus"]:
        return text
    fullest = max(cells, key=lambda cell: cell["peak_bytes"])
    at_the_end = cells[-1]["readings"][0]
    return (
        f"{text}; on {cells[0]['gpus']} GPUs; peak {fullest['peak_bytes'] / GIB:.1f} GiB in cell "
        f"{fullest['cell']}; {at_the_end['reserved'] / MIB:.0f} MiB reserved at the end"
    )


def figures(cells):
    """The pictures and the printed lines that the lesson marks as measured."""
    for cell in cells:
        for line in [*cell["printed"].splitlines(), cell["picture"]]:
            if "measured here" in line and any(character.isdigit() for character in line):
                yield f"  cell {cell['cell']}: {' '.join(line.split())[:MOST_FIGURE_CHARACTERS]}"


@pytest.mark.usefixtures("lesson_models")
@pytest.mark.parametrize("number", ["00", "01", "02", "03", "04"])
def test_lesson(number, root, tmp_path, request, report, gpu_count):
    (notebook,) = root.glob(f"notebooks/{number}_*.ipynb")
    options = ["--quick"] if request.config.getoption("quick") else []
    cells = run(notebook, tmp_path, *options)

    report.measured.append(f"lesson {number}: {summary(cells)}")
    if gpu_count:  # on a CPU the models are tiny, and their figures mean nothing
        report.measured += figures(cells)
    for cell in cells:
        if cell["not_run"]:
            report.not_run[cell["not_run"]].append(f"lesson {number} cell {cell['cell']}")
    if number == "04" and gpu_count < 2:
        report.not_run["needs 2 GPUs"].append("lesson 04's layer split and its NCCL replicas")

    found = faults(cells)
    assert not found, "\n".join(found)
    assert bool(cells[0]["gpus"]) == bool(gpu_count), cells[0]["printed"]
    if os.environ.get("CI"):
        assert not [cell["not_run"] for cell in cells if cell["not_run"].startswith("needs")]


@pytest.mark.usefixtures("lesson_models")
def test_a_forgotten_layer_and_a_failed_command_are_found(tmp_path):
    load = "model = AutoModelForCausalLM.from_pretrained(hub.SMALL_MODEL)"
    sources = [
        "from shardlab import hub, lesson\nfrom transformers import AutoModelForCausalLM",
        f"{load}\nfor layer in model.model.layers: pass",
        "del model\nlesson.free_memory()",
        "del layer\nlesson.free_memory()",
        "!exit 3",
    ]
    cells = [{"cell_type": "code", "metadata": {}, "source": source} for source in sources]
    notebook = tmp_path / "leak.ipynb"
    notebook.write_text(json.dumps({"cells": cells}))
    failed_command, leak = faults(run(notebook, tmp_path))
    assert failed_command == "cell 4: A shell command failed."
    assert leak.startswith("cell 2, after free_memory()")
