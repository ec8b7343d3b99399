"""`make outputs`: run lessons and store their outputs, without this machine's names and paths."""

import getpass
import re
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat

from shardlab.plumbing.paths import COURSE
from shardlab.teaching import selection
from shardlab_dev import running

WIDGET = "application/vnd.jupyter.widget-view+json"
TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


def _as_a_terminal_shows(text: str) -> str:
    """The text without colours, and with only the last state of each progress bar."""
    lines = []
    for line in TERMINAL_CODE.sub("", text).split("\n"):
        states = line.rstrip("\r").split("\r")
        lines.append(states[-1])
    return "\n".join(lines)


def _clean_text(text: str, folder: Path) -> str:
    text = _as_a_terminal_shows(text)
    replacements = (
        (folder, "course"),
        (Path(sys.prefix).resolve(), ".venv"),
        (Path(sys.prefix), ".venv"),
        (COURSE, "."),
        (Path.home(), "~"),
    )
    for path, name in replacements:
        text = text.replace(str(path), name)
    # The user's name stands before @ in an ssh command, and before the job's state in squeue.
    user = re.escape(getpass.getuser())
    text = re.sub(rf"(?<= ){user}(?=@| +(R|PD|CG) )", "you", text)
    host = re.escape(socket.gethostname())
    return re.sub(rf"\b{host}\b", "localhost", text)


def _is_same_stream(first: Any, second: Any) -> bool:
    return bool(first.output_type == second.output_type == "stream" and first.name == second.name)


def _with_streams_joined(outputs: list[Any]) -> list[Any]:
    joined: list[Any] = []
    for output in outputs:
        if joined and _is_same_stream(joined[-1], output):
            joined[-1].text += output.text
        else:
            joined.append(output)
    return joined


def _clean_outputs(outputs: list[Any], folder: Path) -> list[Any]:
    without_widgets = [output for output in outputs if WIDGET not in output.get("data", {})]
    kept = []
    for output in _with_streams_joined(without_widgets):
        if output.output_type == "stream":
            output.text = _clean_text(output.text, folder)
            if not output.text.strip():
                continue
        elif "text/plain" in output.get("data", {}):
            output.data["text/plain"] = _clean_text(output.data["text/plain"], folder)
        kept.append(output)
    return kept


def store(executed: Path, lesson: Path) -> None:
    """Put the outputs of `executed` into `lesson`, whose text and metadata stay as they are."""
    course_folder = executed.parents[1]
    executed_cells = {cell.id: cell for cell in nbformat.read(executed, as_version=4).cells}
    notebook = nbformat.read(lesson, as_version=4)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for count, cell in enumerate(code_cells, start=1):
        cell.outputs = _clean_outputs(executed_cells[cell.id].outputs, course_folder)
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(notebook, lesson)


def main(numbers: list[str]) -> int:
    exit_status = 0
    for lesson in selection.lessons(numbers):
        with tempfile.TemporaryDirectory() as folder:
            run = running.run(lesson, Path(folder), {"CUDA_VISIBLE_DEVICES": ""}, measure=True)
            if run.passed:
                store(run.notebook, lesson)
                figures = f"{run.seconds:.0f} s, with a peak of {run.peak_gib:.1f} GiB"
                print(f"{lesson.name}: stored after {figures}", flush=True)
            else:
                print(run.report, flush=True)
                exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
