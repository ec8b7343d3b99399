"""A rehearsal's report, in Markdown, without secrets or other users' names."""

import datetime
import importlib.metadata
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shardlab import diagnosis
from shardlab.cluster import NO_SLURM_NOTICE, practice
from shardlab.doctor.privacy import clean
from shardlab.doctor.report import Report

_PACKAGES = (
    "shardlab",
    "torch",
    "transformers",
    "accelerate",
    "bitsandbytes",
    "vllm",
    "ray",
    "ipywidgets",
)
_MOST_ERROR_CHARACTERS = 2000
_QUOTED_CELL_LINES = 3


@dataclass(frozen=True)
class Outcome:
    """How one lesson's run ended."""

    notebook: Path  # with its outputs
    log: Path
    passed: bool
    out_of_time: bool
    seconds: float

    @property
    def result(self) -> str:
        if self.passed:
            return "passed"
        if self.out_of_time:
            return "OUT OF TIME"
        return "FAILED"

    @cached_property
    def outputs(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """A (cell, output) pair for each output of the notebook."""
        pairs = []
        for cell in json.loads(self.notebook.read_bytes())["cells"]:
            for output in cell.get("outputs", []):
                pairs.append((cell, output))
        return pairs

    @property
    def printed(self) -> str:
        """All that the lesson wrote to standard output."""
        pieces = []
        for _, output in self.outputs:
            if output.get("name") == "stdout":
                pieces.extend(output["text"])
        return "".join(pieces)

    @property
    def where_jobs_went(self) -> str:
        signs = {
            NO_SLURM_NOTICE: "local processes, without Slurm",
            practice.ON_LOOPBACK: "practice cluster, on loopback",
            practice.IS_UP: "practice cluster, in namespaces",
            "Submitted ": "real cluster",
        }
        return next((place for sign, place in signs.items() if sign in self.printed), "no jobs")


def _cleaned(text: str) -> str:
    return "\n".join(clean(line) for line in text.splitlines())


def _section(heading: str, body: str) -> str:
    """The body is indented, so that nothing in it is read as Markdown."""
    lines = [f"    {line}" for line in body.splitlines()]
    return f"## {heading}\n\n" + "\n".join(lines)


def _versions() -> str:
    lines = [f"Python {platform.python_version()} on {platform.platform()}"]
    for name in _PACKAGES:
        try:
            lines.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            lines.append(f"{name} is not installed")
    return "\n".join(lines)


def _cell_error(cell: dict[str, Any], output: dict[str, Any]) -> str:
    first_lines = "".join(cell["source"][:_QUOTED_CELL_LINES]).strip()
    error = f"{output['ename']}: {output['evalue'][:_MOST_ERROR_CHARACTERS]}"
    paragraphs = [f"In cell {cell['execution_count']}:\n{first_lines}", error]
    findings = diagnosis.explain_text(error)
    is_explained_already = "Fix:" in error
    if findings and findings[0].title and not is_explained_already:
        paragraphs.append(f"Cause: {findings[0].cause}\nFix: {findings[0].fix}")
    return "\n\n".join(paragraphs)


def _failure(outcome: Outcome) -> str:
    if outcome.out_of_time:
        return (
            "It was stopped at the limit of --minutes. The lesson's own logs are in notebooks/logs."
        )
    for cell, output in outcome.outputs:
        if output["output_type"] == "error":
            return _cell_error(cell, output)
    return f"Its kernel died, or never started.\n\n{diagnosis.explain(outcome.log)}"


def _measurements(outcomes: Sequence[Outcome]) -> str:
    """The alt text of each picture that shows a measurement, after its lesson's number."""
    lines = []
    for outcome in outcomes:
        for _, output in outcome.outputs:
            picture = output.get("metadata", {}).get("image/png", {})
            alt = picture.get("alt", "")
            if "measured" in alt:
                lines.append(f"{outcome.notebook.name[:2]}: {alt}")
    return "\n".join(lines)


def _table(outcomes: Sequence[Outcome]) -> str:
    rows = ["| Lesson | Result | Seconds | Jobs went to | Model |", "|---|---|---|---|---|"]
    for outcome in outcomes:
        first_line = outcome.printed.partition("\n")[0]  # it names the model and the device
        model = clean(first_line).replace("|", "/").replace("<", "&lt;")
        result = outcome.result
        if "\nNot checked. " in outcome.printed:
            result += ", but its lab cannot be checked here"
        seconds = f"{outcome.seconds:.0f}"
        cells = [outcome.notebook.stem, result, seconds, outcome.where_jobs_went, model]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def text(outcomes: Sequence[Outcome], planned: int, doctor: str, of_class: Report | None) -> str:
    """The whole report. `doctor` is the output of `shardlab doctor`, which is clean already."""
    failures = [outcome for outcome in outcomes if not outcome.passed]
    summary = f"{len(outcomes) - len(failures)} of {planned} lessons passed."
    if of_class and of_class.problems:
        summary += ' **The class is not ready:** see PROBLEM under "What a learner will meet".'
    parts = [f"# Rehearsal of {datetime.date.today()}", summary, _table(outcomes)]
    if of_class:
        parts.append(_section("What a learner will meet", str(of_class)))
    for outcome in failures:
        heading = f"{outcome.notebook.stem}: {outcome.result}"
        parts.append(_section(heading, _cleaned(_failure(outcome))))
    parts.append(_section("Versions", _cleaned(_versions())))
    parts.append(_section("This machine", doctor))
    measurements = _measurements(outcomes)
    if measurements:
        parts.append(_section("What the lessons measured", _cleaned(measurements)))
    return "\n\n".join(parts) + "\n"
