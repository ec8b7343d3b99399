"""Running the lessons as a learner would, with the class's kernel."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shardlab import InputError, ShardlabError, serving
from shardlab.teaching import course_copy, kernel, readiness, report, selection
from shardlab.teaching.classroom import Classroom

MOST_MINUTES = 24 * 60


def _require_new_or_empty(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    try:
        is_empty = folder.is_dir() and not any(folder.iterdir())
    except OSError:  # a folder that we cannot read may hold anything
        is_empty = False
    if not is_empty:
        raise InputError(
            f"{folder} exists already. Name a new folder, so that nothing in it is overwritten."
        )


def _run(notebook: Path, log: Path, jupyter_path: Path, timeout_s: float) -> report.Outcome:
    command = [sys.executable, "-P", "-m", f"{__package__}.execute", str(notebook)]
    started = time.monotonic()
    passed = False
    out_of_time = False
    try:
        process = serving.start(command, {"JUPYTER_PATH": str(jupyter_path)}, log=log)
        passed = process.wait(timeout_s) == 0
    except ShardlabError:
        out_of_time = True
    seconds = time.monotonic() - started
    return report.Outcome(notebook, log, passed, out_of_time, seconds)


def rehearse(
    numbers: Sequence[str], folder: Path, classroom: Classroom, submit: bool, minutes: float
) -> bool:
    """Run the lessons in `folder`, and return whether all passed and the class is ready.

    The report is rewritten after each lesson, so an interrupted rehearsal still leaves one.
    """
    edition = classroom.edition
    submit = submit or edition.site.submit
    lessons = selection.lessons(numbers) if numbers else edition.lessons
    if not set(lessons) <= set(edition.lessons):
        edition = replace(edition, site=replace(edition.site, lessons=()))
    edition = replace(edition, site=replace(edition.site, submit=submit))
    if not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"--minutes must be above 0, and at most {MOST_MINUTES}.")
    _require_new_or_empty(folder)
    folder = folder.absolute()

    kernel_folder = kernel.folder_for(folder)
    jupyter_path = kernel_folder.parents[1]
    as_the_kernel = kernel.write(kernel_folder, classroom, folder_option="--folder")
    course_copy.copy(folder, edition)
    doctor_command = [*as_the_kernel, sys.executable, "-P", "-m", "shardlab", "doctor"]
    doctor = subprocess.run(doctor_command, capture_output=True, text=True)
    of_class = readiness.examine_class(classroom) if classroom.site_name else None
    if of_class:
        print(f"What a learner will meet:\n{of_class}\n", flush=True)

    outcomes = []
    for lesson in lessons:
        notebook = folder / "notebooks" / lesson.name
        log = folder / "logs" / f"{lesson.stem}.log"
        print(f"{lesson.stem} ... ", end="", flush=True)
        outcome = _run(notebook, log, jupyter_path, timeout_s=60 * minutes)
        print(f"{outcome.result} after {outcome.seconds:.0f} s", flush=True)
        outcomes.append(outcome)
        report_text = report.text(outcomes, len(lessons), doctor.stdout, of_class)
        (folder / "report.md").write_text(report_text)
    problems = of_class.problems if of_class else ()
    if problems:
        names = ", ".join(dict.fromkeys(check.name for check in problems))
        print(f"The class is not ready. See PROBLEM above, under: {names}")
    return not problems and all(outcome.passed for outcome in outcomes)
