"""The checks of the exercises and labs. This folder contains the answers.

Each lesson has a module with its notebook's name. That has its `EXERCISES`, the name of its `LAB`,
and `judge_lab`, which runs what the learner wrote and judges the result. The modules import torch
only inside their functions, because `lesson.start` must come first.
"""

from typing import Any

from shardlab import InputError, ShardlabError
from shardlab.cluster import Cluster, Job
from shardlab.exercises import (
    lesson_00_where_am_i,
    lesson_01_will_it_fit,
    lesson_02_smaller_and_where,
    lesson_03_many_prompts,
    lesson_04_why_is_it_slow,
    lesson_05_what_vllm_does,
    lesson_06_split_one_model,
    lesson_07_several_nodes,
    lesson_08_from_my_laptop,
    lesson_09_more_people,
    lesson_10_it_broke,
    lesson_11_capstone,
    lesson_12_mixture_of_experts,
    lesson_13_how_fast,
    lesson_14_why_is_my_server_slow,
    lesson_15_first_day,
    lesson_16_my_own_code,
    lesson_17_good_enough,
    verdicts,
)
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.lesson_04_why_is_it_slow import slow_model
from shardlab.exercises.lesson_14_why_is_my_server_slow.slow_service import slow_job
from shardlab.exercises.lesson_15_first_day.account import Account, new_account
from shardlab.exercises.verdicts import NOT_CHECKED, NOT_TRIED, RIGHT, Judge
from shardlab.plumbing.suggestions import suggestion
from shardlab.settings import Engine
from shardlab.teaching import progress, solved

__all__ = ["check", "confirm", "new_account", "slow_job", "slow_model"]

LESSONS = (
    lesson_00_where_am_i,
    lesson_01_will_it_fit,
    lesson_02_smaller_and_where,
    lesson_03_many_prompts,
    lesson_04_why_is_it_slow,
    lesson_05_what_vllm_does,
    lesson_06_split_one_model,
    lesson_07_several_nodes,
    lesson_08_from_my_laptop,
    lesson_09_more_people,
    lesson_10_it_broke,
    lesson_11_capstone,
    lesson_12_mixture_of_experts,
    lesson_13_how_fast,
    lesson_14_why_is_my_server_slow,
    lesson_15_first_day,
    lesson_16_my_own_code,
    lesson_17_good_enough,
)
EXERCISES: dict[str, Exercise] = {
    name: exercise for lesson in LESSONS for name, exercise in lesson.EXERCISES.items()
}
LABS: dict[str, Judge] = {lesson.LAB: lesson.judge_lab for lesson in LESSONS}

_solved_labs: set[str] = set()  # by the learner, in this kernel


def _judge_of(name: str) -> Judge:
    if name in LABS:
        return LABS[name]
    if name in EXERCISES:
        return EXERCISES[name].judge
    raise InputError(
        f"There is no exercise or lab {name!r}.{suggestion(name, [*EXERCISES, *LABS])} "
        "If the cell came with this name, your copy of the lessons is out of date. In a terminal, "
        "run `shardlab lessons DIR --update`, where DIR is the folder of your copy."
    )


def _verdict(name: str, answer: object, **keywords: object) -> tuple[str, str]:
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    return verdicts.verdict(_judge_of(name), answer, **given)


def check(
    name: str,
    answer: object,
    *,
    model: Any = None,
    tokenizer: Any = None,
    engine: Engine | None = None,
    site: Cluster | None = None,
    job: Job | None = None,
    account: Account | None = None,
) -> None:
    """Print whether an answer is not tried, right or wrong, and name the likely mistake.

    A wrong answer never stops Run All. A solved lab is recorded for `shardlab lessons --status`.
    In a class with a progress folder, the check's name, the time and the outcome go there too.
    Only the labs named below take the keywords.

    Args:
        name: The exercise or lab, as its cell names it.
        answer: Your value, text or function. `...` means that you have not tried yet.
        model: The loaded model that your loop uses, for the lab of lesson 03.
        tokenizer: That model's tokenizer.
        engine: The lesson's settings for vLLM, for the labs of lessons 05 and 09.
        site: The result of `cluster.connect`, for the labs of lessons 07, 08, 10, 14 and 16.
        job: The running server that your tunnel leads to, for the lab of lesson 08.
        account: The result of `new_account`, for the lab of lesson 15.

    Raises:
        InputError: The name is unknown, or the keywords are not those of this lab.
    """
    verdict, reply = _verdict(
        name,
        answer,
        model=model,
        tokenizer=tokenizer,
        engine=engine,
        site=site,
        job=job,
        account=account,
    )
    if verdict == RIGHT and name in LABS:
        _solved_labs.add(name)
        solved.record(name)
    if verdict != NOT_TRIED:
        progress.record(name, verdict)
    print(f"{verdict}. {reply}")


def confirm(
    name: str,
    answer: object,
    *,
    model: Any = None,
    tokenizer: Any = None,
    engine: Engine | None = None,
    site: Cluster | None = None,
    job: Job | None = None,
    account: Account | None = None,
) -> None:
    """Check a folded solution. For an exercise it prints nothing, and so reveals no answer.

    For a lab it prints the result, and it does not run if the learner has solved the lab.

    Args:
        name: The exercise or lab, as its cell names it.
        answer: The lesson's solution.
        model: As for `check`.
        tokenizer: As for `check`.
        engine: As for `check`.
        site: As for `check`.
        job: As for `check`.
        account: As for `check`.

    Raises:
        ShardlabError: The solution is empty or wrong.
    """
    if name in _solved_labs:
        print("You have solved this lab, so our solution is not run.")
        return
    verdict, reply = _verdict(
        name,
        answer,
        model=model,
        tokenizer=tokenizer,
        engine=engine,
        site=site,
        job=job,
        account=account,
    )
    if verdict == NOT_TRIED:
        raise ShardlabError(f"The solution to {name!r} is empty. {reply}")
    if verdict == NOT_CHECKED:
        print(f"{verdict}. {reply}")
    elif verdict != RIGHT:
        raise ShardlabError(f"The solution to {name!r} fails. {reply}")
    elif name in LABS:
        print(f"With our solution: {reply}")
