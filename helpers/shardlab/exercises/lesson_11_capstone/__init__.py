"""The checks of lesson 11: Can I do it with my own data?"""

import csv
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from shardlab import ShardlabError, hub, serving
from shardlab.exercises.answers import shell_words
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.lesson_11_capstone import survey
from shardlab.exercises.runners import shell
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "array-cost": Exercise(
        right=8 * 2 * (0.1 + 16 / 8),
        praise=(
            "The answers come in 2.1 hours in place of 16.1, "
            "for 4% more than the 32.2 GPU-hours of one job."
        ),
        mistakes=[
            (2.1, "That is how long you wait. Each of the 8 tasks holds 2 GPUs for that long."),
            (32, "Each task also spends 6 minutes starting, with its GPUs held."),
            (16.8, "Each task holds two GPUs."),
            (32.2, "That is one job. In an array, every task pays for its own start-up."),
        ],
        hint=(
            "Work out the hours of one task, start-up included, and multiply by all the GPUs held."
        ),
        tolerance=0.003,
    ),
}


# The lab: options for `shardlab batch` that label survey answers, tried on unseen ones.

LAB = "good-labels"
LEAST_RIGHT = 16  # of 24, where guessing gives 6
# With --choices, a plain question gets up to 21 right, although the labels have under 0.05% of the
# probability. A better prompt shows in one of the two figures.
MORE_THAN_A_PLAIN_QUESTION = 22
LEAST_LABEL_MASS = 0.001
LOG = shell.LOGS / "lab-11.log"
# The check chooses the model and the rows, and submits nothing.
_OPTIONS_OF_THE_PROMPT = (
    "--template",
    "--column",
    "--system",
    "--raw",
    "--choices",
    "--max-new-tokens",
    "--stop",
    "--temperature",
    "--top-p",
    "--top-k",
    "--seed",
)


def _words_of(answer: object) -> list[str]:
    if isinstance(answer, list | tuple):
        words = [str(word) for word in answer]
    else:
        words = shell_words(answer, "your options")
    for word in words:
        name = word.partition("=")[0]
        if word.startswith("--") and name not in _OPTIONS_OF_THE_PROMPT:
            raise NotYet(
                f"The check does not take {name}. It takes {', '.join(_OPTIONS_OF_THE_PROMPT)}. "
                "Can you leave the others out?"
            )
    if any("{topic}" in word for word in words):
        raise NotYet(
            "Your template holds the column with the right label, which new answers do not have. "
            "Which column has the text to label?"
        )
    return words


def _rows(words: list[str], texts: list[str]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "unseen.csv"), Path(folder, "labels.jsonl")
        with source.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "answer"), *enumerate(texts)])
        command = [sys.executable, "-m", "shardlab", "batch", str(source), str(output)]
        command += ["--model", hub.SMALL_MODEL, "--dtype=float32", "--max-new-tokens=8"]
        try:
            serving.run([*command, "--quiet", *words], log=LOG)
        except ShardlabError as error:
            raise NotYet(
                f"With your options, the run failed. {shell.ending(LOG)}\n"
                "Does that point to one of your options?"
            ) from error
        return [json.loads(line) for line in output.read_bytes().splitlines()]


def _check_names(labels: list[str], has_choices: bool) -> None:
    others = [label for label in labels if label not in survey.SENTENCES]
    if not others:
        return
    question = "Which option makes each response one of the four names?"
    if has_choices:
        question = f"Are your --choices exactly {', '.join(survey.SENTENCES)}?"
    raise NotYet(
        f"{len(others)} of {len(labels)} responses are no topic's name, such as "
        f"{others[0][:40]!r}. {question}"
    )


def judge_lab(answer: object) -> str:
    words = _words_of(answer)
    texts, topics = zip(*survey.unseen(), strict=True)
    rows = _rows(words, list(texts))
    labels = [row["response"].strip().lower() for row in rows]
    masses = [row["label_mass"] for row in rows if "label_mass" in row]
    _check_names(labels, has_choices=bool(masses))

    right = [label for label, topic in zip(labels, topics, strict=True) if label == topic]
    result = f"{len(right)} of {len(labels)} new answers got the right topic."
    missed = [topic for topic in survey.SENTENCES if topic not in right]
    if len(right) < LEAST_RIGHT or missed:
        commonest, times = Counter(labels).most_common(1)[0]
        never = f", and none about {missed[0]} was found" if missed else ""
        raise NotYet(
            f"{result} The label {commonest!r} was given {times} times{never}. "
            "Which of the lesson's three changes have you not tried yet?"
        )
    if len(right) < MORE_THAN_A_PLAIN_QUESTION and masses and median(masses) < LEAST_LABEL_MASS:
        raise NotYet(
            f"{result} A plain question does as well, and all labels together had under "
            f"{LEAST_LABEL_MASS:.1%} of the probability: the model would rather write something "
            f"else. Raise that figure, or get {MORE_THAN_A_PLAIN_QUESTION} right. "
            "With --raw, how can your prompt end so that a topic's name is the natural next word?"
        )
    return result
