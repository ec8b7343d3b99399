"""Lesson 11: options for `shardlab batch` that label survey answers, tried on unseen ones."""

import csv
import json
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shardlab import ShardlabError, hub, serving
from shardlab.exercises import survey
from shardlab.exercises.labs import shell
from shardlab.exercises.labs.lab import NotYet, text

LEAST_RIGHT = 16  # of 24, where guessing gives 6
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
        try:
            words = shlex.split(text(answer, "your options"))
        except ValueError as error:
            raise NotYet(f"The options cannot be read: {error}. Is every quote closed?") from error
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


def _responses(words: list[str], texts: list[str]) -> list[str]:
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
                f"With your options, the run failed: {shell.last_line(LOG)} "
                "Does your pilot run with the same options?"
            ) from error
        return [json.loads(line)["response"] for line in output.read_bytes().splitlines()]


def judge(answer: object) -> str:
    words = _words_of(answer)
    texts, topics = zip(*survey.unseen(), strict=True)
    labels = [response.strip().lower() for response in _responses(words, list(texts))]
    others = [label for label in labels if label not in survey.SENTENCES]
    if others:
        raise NotYet(
            f"{len(others)} of {len(labels)} responses are no topic's name, such as "
            f"{others[0][:40]!r}. Which option makes each response one of the four names?"
        )
    right = [label for label, topic in zip(labels, topics, strict=True) if label == topic]
    result = f"{len(right)} of {len(labels)} new answers got the right topic."
    commonest, times = Counter(labels).most_common(1)[0]
    missed = [topic for topic in survey.SENTENCES if topic not in right]
    if len(right) < LEAST_RIGHT or missed:
        never = f", and none about {missed[0]} was found" if missed else ""
        raise NotYet(
            f"{result} The label {commonest!r} was given {times} times{never}. "
            "Does your prompt end so that a topic's name is the natural next word?"
        )
    return result
