"""The checks of lesson 17: Which model is good enough?"""

import copy
import random
from typing import NamedTuple

from shardlab.exercises.answers import call
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.verdicts import NotYet

_ROWS = 7.85 * 0.08 / 0.02**2

EXERCISES = {
    "rows-needed": Exercise(
        right=_ROWS,
        tolerance=0.03,
        praise="About 1,570 labelled rows. With half the margin, you need four times the rows.",
        mistakes=[
            (_ROWS * 0.02, "The formula divides by the square of the margin."),
            (_ROWS / 100, "Write both figures as fractions: 2 points are 0.02."),
            (_ROWS / 100**2, "Write the margin as a fraction too: 2 points are 0.02."),
            (_ROWS * 100, "Write both figures as fractions: 8% is 0.08."),
            (
                _ROWS / 0.08 * 0.9,
                "The accuracy is not in the formula. In which fraction of rows is just one right?",
            ),
        ],
        hint="Put the fraction of rows in which just one is right, and the margin, in the formula.",
    ),
}


# The lab: choose the cheapest candidate that is shown not to be worse than the reference.

LAB = "good-enough"
REFERENCE = "large"
_TOPICS = ("login", "queue", "software", "storage")
_ACCURACY = 0.8  # of the reference


class Candidate(NamedTuple):
    gpu_hours: float
    loses: int  # labelled rows in which only the reference is right
    wins: int  # and those in which only this candidate is


class Case(NamedTuple):
    """Each case is so clear that every usual paired 95% interval gives the same choice."""

    labelled: int
    unlabelled: int
    margin: float
    candidates: dict[str, Candidate]  # the reference costs 100 GPU-hours
    right: str
    question: str


CASES = (
    Case(
        2000,
        0,
        0.03,
        {
            "8-bit": Candidate(60, 20, 30),
            "small": Candidate(10, 400, 40),
            "4-bit": Candidate(40, 40, 36),
        },
        "4-bit",
        "Of the candidates whose interval is wholly above -margin, do you take the cheapest?",
    ),
    Case(
        1000,
        0,
        0.03,
        {"small": Candidate(10, 150, 20), "larger": Candidate(300, 10, 90)},
        REFERENCE,
        "No cheaper candidate is good enough. Does the reference count as a candidate too?",
    ),
    Case(
        60,
        0,
        0.03,
        {"small": Candidate(10, 6, 6)},
        REFERENCE,
        "These rows are too few to tell. A large p-value or an equal accuracy does not show "
        "that a candidate is good enough. Do you test the lower end of the interval?",
    ),
    Case(
        10,
        0,
        0.03,
        {"small": Candidate(10, 0, 0)},
        REFERENCE,
        "These rows are too few to tell, although the two agree on all of them. "
        "Does your interval still have a width when no row differs?",
    ),
    Case(
        600,
        0,
        0.02,
        {"8-bit": Candidate(60, 3, 3)},
        "8-bit",
        "The two are right in nearly the same rows. Is your interval paired, row by row?",
    ),
    Case(
        5000,
        0,
        0.05,
        {"4-bit": Candidate(40, 200, 60)},
        "4-bit",
        "It is surely worse, but by less than the margin. Do you compare with `margin`, not 0?",
    ),
    Case(
        5000,
        0,
        0.01,
        {"4-bit": Candidate(40, 200, 60)},
        REFERENCE,
        "It is worse by more than this margin. Do you use the argument `margin`?",
    ),
    Case(
        200,
        3800,
        0.03,
        {"small": Candidate(10, 30, 6)},
        REFERENCE,
        "Rows without a label say nothing about accuracy. Do you leave them out?",
    ),
    Case(
        2000,
        0,
        0.03,
        {"8-bit": Candidate(60, 10, 10), "small": Candidate(10, 12, 12)},
        "small",
        "All are good enough. Do you choose among them by `gpu_hours`?",
    ),
    Case(
        2000,
        0,
        0.03,
        {"small": Candidate(10, 20, 300)},
        "small",
        "It is cheaper, and surely better. Do you reject only a lower end below -margin?",
    ),
)


class Inputs(NamedTuple):
    labels: list[str]
    answers: dict[str, list[str]]
    gpu_hours: dict[str, float]
    reference: str
    margin: float


def inputs_of(case: Case) -> Inputs:
    """Rows with the case's counts, in a fixed random order."""
    generator = random.Random(0)
    truth = generator.choices(_TOPICS, k=case.labelled + case.unlabelled)
    order = generator.sample(range(len(truth)), len(truth))
    reference_right = round(_ACCURACY * case.labelled)

    def answers_of(candidate: Candidate) -> list[str]:
        right_rows = range(candidate.loses, reference_right + candidate.wins)
        return [
            truth[row] if row in right_rows else _TOPICS[_TOPICS.index(truth[row]) - 1]
            for row in order
        ]

    candidates = {REFERENCE: Candidate(100, 0, 0), **case.candidates}
    return Inputs(
        labels=[truth[row] if row < case.labelled else "" for row in order],
        answers={name: answers_of(candidate) for name, candidate in candidates.items()},
        gpu_hours={name: candidate.gpu_hours for name, candidate in candidates.items()},
        reference=REFERENCE,
        margin=case.margin,
    )


def _description(case: Case) -> str:
    rows = f"{case.labelled:,} labelled rows"
    if case.unlabelled:
        rows += f", {case.unlabelled:,} without a label"
    lines = [f"One case has {rows}, a margin of {case.margin}, and the reference {REFERENCE!r}:"]
    for name, candidate in case.candidates.items():
        lines.append(
            f"  {name!r} costs {candidate.gpu_hours:.0f}% of the reference's GPU-hours. "
            f"Only the reference is right in {candidate.loses} rows, and only {name!r} in "
            f"{candidate.wins}."
        )
    return "\n".join(lines)


def _question(case: Case, choice: str) -> str:
    chosen = case.candidates.get(choice)
    if case is CASES[0] and chosen and chosen.loses > chosen.wins + case.margin * case.labelled:
        return (
            "Your choice is far worse than the reference. Is your difference the candidate minus "
            "the reference, and do you test it against -margin?"
        )
    return case.question


def judge_lab(answer: object) -> str:
    for case in CASES:
        inputs = inputs_of(case)
        choice = call(answer, *copy.deepcopy(inputs))
        if not isinstance(choice, str) or choice not in inputs.answers:
            raise NotYet(
                f"Your function returned {choice!r:.80}. Does it return one key of `answers`?"
            )
        if choice != case.right:
            raise NotYet(
                f"{_description(case)}\nYou chose {choice!r}, and the right choice is "
                f"{case.right!r}. {_question(case, choice)}"
            )
    return (
        f"Your function chose rightly in all {len(CASES)} cases, "
        "and kept the reference where the rows were too few to tell."
    )
