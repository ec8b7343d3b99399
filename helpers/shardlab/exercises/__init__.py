"""Checks for the exercises and labs. This package contains the answers."""

from typing import Any

from shardlab import InputError, ShardlabError
from shardlab.exercises import (
    batching,
    capstone,
    experts,
    failures,
    memory,
    parallel,
    reaching,
    replicas,
    speed,
)
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.labs import LABS, slow_job, slow_model
from shardlab.exercises.labs.lab import verdict as lab_verdict
from shardlab.exercises.verdicts import NOT_CHECKED, NOT_TRIED, RIGHT
from shardlab.plumbing.suggestions import suggestion
from shardlab.teaching import solved

__all__ = ["check", "confirm", "slow_job", "slow_model"]

_ALL: dict[str, Exercise] = {
    **memory.EXERCISES,
    **batching.EXERCISES,
    **parallel.EXERCISES,
    **reaching.EXERCISES,
    **replicas.EXERCISES,
    **failures.EXERCISES,
    **capstone.EXERCISES,
    **experts.EXERCISES,
    **speed.EXERCISES,
}
_solved_labs: set[str] = set()  # by the learner, in this kernel


def _judge(name: str, answer: object, given: dict[str, Any]) -> tuple[str, str]:
    if name in LABS:
        return lab_verdict(LABS[name], answer, **given)
    if name in _ALL:
        return _ALL[name].judge(answer)
    raise InputError(
        f"There is no exercise {name!r}.{suggestion(name, [*_ALL, *LABS])} Keep the name that the "
        "cell came with."
    )


def check(name: str, answer: object, **given: Any) -> None:
    """Print whether `answer` is not tried, right or wrong, and name the likely mistake.

    A wrong answer never stops Run All. `given` is what a lab needs from its lesson.
    """
    verdict, reply = _judge(name, answer, given)
    if verdict == RIGHT and name in LABS:
        _solved_labs.add(name)
        solved.record(name)
    print(f"{verdict}. {reply}")


def confirm(name: str, answer: object, **given: Any) -> None:
    """Check a folded solution. For an exercise it prints nothing, and so reveals no answer.

    For a lab it prints the result, and it does not run if the learner has solved the lab.
    """
    if name in _solved_labs:
        print("You have solved this lab, so our solution is not run.")
        return
    verdict, reply = _judge(name, answer, given)
    if verdict == NOT_TRIED:
        raise ShardlabError(f"The solution to {name!r} is empty. {reply}")
    if verdict == NOT_CHECKED:
        print(f"{verdict}. {reply}")
    elif verdict != RIGHT:
        raise ShardlabError(f"The solution to {name!r} fails. {reply}")
    elif name in LABS:
        print(f"With our solution: {reply}")
