"""Running a learner's function over real processes, and comparing it with the unsplit layer."""

import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardlab import serving
from shardlab.exercises.answers import error_text
from shardlab.exercises.runners import shell
from shardlab.exercises.verdicts import NotTried, NotYet
from shardlab.plumbing.secrets import redact
from shardlab.vllm import variables

_TIMEOUT_S = 300
_MOST_WORK = 0.5  # for one rank, as a fraction of the unsplit work


@dataclass(frozen=True)
class Outcome:
    results: list[Any]  # a tensor from each rank
    most_operations: int  # of one rank

    def check_work(self, whole: Any, unsplit_operations: int, question: str) -> str:
        """Raise unless the ranks have divided the arithmetic. Otherwise, return the reply."""
        fraction = self.most_operations / unsplit_operations
        if fraction > _MOST_WORK:
            raise NotYet(
                f"The result is right, but one rank does {fraction:.0%} of the unsplit arithmetic. "
                f"{question}"
            )
        gap = max((result - whole).abs().max() for result in self.results)
        return (
            f"The busiest of {len(self.results)} processes did {fraction:.0%} of the arithmetic. "
            f"They differ from the unsplit layer by at most {gap:.0e}."
        )


def _is_untouched(function: Any, ranks: int, inputs: list[Any]) -> bool:
    try:
        return function(0, ranks, *[tensor.clone() for tensor in inputs]) is ...
    except Exception:  # such as an all-reduce, which needs the other ranks
        return False


def _crash(log: Path) -> NotYet:
    mismatch = serving.log_lines(log, r"op\.preamble\.length")  # Gloo got another size than its own
    if mismatch:
        return NotYet(
            f"A rank crashed. The log, {log}, says:\n{redact(mismatch[0].strip())}\n"
            "Do all ranks send tensors of one shape?"
        )
    return NotYet(f"A rank crashed. {shell.ending(log)}\nWhich line of yours leads to that?")


def _question_about(error: str) -> str:
    if "has no attribute 'tolist'" in error:
        return "Does your function return a tensor on every rank?"
    if re.search("shape|size|dimension", error):
        return "What are the shapes of its parts of the matrices?"
    return "Which line of your function leads to that?"


def _reports(function: Any, ranks: int, inputs: list[Any], log: Path) -> list[dict[str, Any]]:
    import cloudpickle

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            (folder / "work.pickle").write_bytes(cloudpickle.dumps((function, inputs)))
        except Exception as error:
            raise NotYet(
                f"Your function cannot be sent to other processes: {error_text(error)}. "
                "Does it use only its arguments, torch and other functions?"
            ) from error
        command = [sys.executable, "-P", "-m", f"{__package__}.rank_process", name, str(ranks)]
        env = variables.isolating_variables(()) | {"OMP_NUM_THREADS": "1"}
        process = serving.start(command, env, log=log)
        if_endless = f"Your function did not end in {_TIMEOUT_S} s. Where can it loop or wait?"
        status = shell.wait(process, _TIMEOUT_S, if_endless)
        if status:
            raise _crash(log)
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


def _check_errors(reports: list[dict[str, Any]]) -> None:
    errors = {rank: report["error"] for rank, report in enumerate(reports) if "error" in report}
    for rank, error in errors.items():
        if "gloo" not in error:  # the other ranks then report only that this one has gone
            raise NotYet(f"Rank {rank} raised {error}. {_question_about(error)}")
    if errors:
        rank = min(errors)
        raise NotYet(
            f"Rank {rank} could not exchange its tensor with the others: {errors[rank]}. "
            "Do all ranks take part, with the same operation?"
        )


def run(function: Any, ranks: int, inputs: list[Any], log: Path) -> Outcome:
    """Call `function(rank, ranks, *inputs)` in that many processes, joined by Gloo."""
    import torch

    if _is_untouched(function, ranks, inputs):
        raise NotTried
    reports = _reports(function, ranks, inputs, log)
    _check_errors(reports)
    return Outcome(
        results=[torch.tensor(report["result"]) for report in reports],
        most_operations=max(report["operations"] for report in reports),
    )


def is_close(value: Any, whole: Any) -> bool:
    import torch

    return bool(torch.allclose(value, whole, atol=1e-3, rtol=1e-3))


def check_sum(results: list[Any], whole: Any, parts: str, otherwise: str) -> None:
    """Raise unless every rank has the unsplit result. `parts` are what the ranks divide."""
    import torch

    ranks = len(results)
    if all(is_close(result, whole) for result in results):
        return
    if is_close(sum(results), whole):
        if torch.equal(results[0], results[1]):
            raise NotYet(
                f"Your result is 1/{ranks} of the true one. Are the parts averaged, or added?"
            )
        raise NotYet(
            "Each rank has only its own part of the sum. What adds the parts up, on every rank?"
        )
    if is_close(results[0] / ranks, whole):
        raise NotYet(
            f"Your result is {ranks} times the true one. "
            f"Does each rank compute only its own {parts}?"
        )
    if is_close(results[0], whole):
        raise NotYet(
            "Only rank 0 has the whole result. Which operation leaves the total on every rank?"
        )
    raise NotYet(f"Your result differs from the unsplit layer's. {otherwise}")
