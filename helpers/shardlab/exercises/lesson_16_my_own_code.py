"""The checks of lesson 16: How do I use it from my own code?"""

import csv
import json
import re
import shutil
import time
from pathlib import Path
from typing import Any

from shardlab import serving
from shardlab.cluster import Cluster
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import jobs, shell
from shardlab.exercises.runners.vllm_calls import Call
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "whose-settings": Exercise(
        right=[1.2, 0.95, 20],
        praise="The request wins, and the checkpoint fills in what the request leaves out.",
        mistakes=[
            ([0.6, 0.95, 20], "Those are all the checkpoint's. Which one does the request set?"),
            (
                [1.2, 1, 0],
                "The server takes vLLM's own defaults only where the checkpoint has none.",
            ),
        ],
        hint="Give three numbers. For each, take the first row of the table that has a value.",
    ),
}


# The lab: one job that starts a server, runs a client over a file, and ends.

LAB = "own-job"
IDLE_S = 45  # a server that writes no token for this long has no client
FAILED_START_S = 30  # how long a job may go on after its server has ended
_FOLDER = shell.LOGS / "lab-16"
_IN = _FOLDER / "tickets.csv"
_OUT = _FOLDER / "answers.jsonl"
_TOPICS = ("login", "queue", "software", "storage")
_TICKETS = {
    "904": "My password expired, and the page for a new one does not load.",
    "17": 'sbatch says "QOSMaxJobsPerUserLimit", and nothing starts.',
    "388": "Could you install Gaussian for Zoë's group?",
    "52": "Scratch is full.\nWhich files may I delete?",
    "730": "The compiler module was removed last night.",
    "261": "How long must a job with eight GPUs wait?",
    "645": "I deleted my thesis folder. Is there a backup?",
    "99": "The server refuses my new SSH key.",
}


def _write_input() -> dict[str, str]:
    """Start from an empty folder. Returns the variables that name the two files."""
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _FOLDER.mkdir(parents=True)
    with _IN.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *_TICKETS.items()])
    return {"IN": str(_IN), "OUT": str(_OUT)}


def _check_with_failed_start(script: Path, site: Cluster) -> None:
    """This takes seconds, so it comes first. It also finds the faults in the command itself."""
    print("First, a run in which vLLM fails at its start.", flush=True)
    with jobs.submitted(script, site, _write_input(), vllm="false") as attempt:
        jobs.require_gpu(attempt)
        jobs.only_call(attempt).require_socket()
        deadline = time.monotonic() + FAILED_START_S
        while attempt.job.running and time.monotonic() < deadline:
            attempt.pause()
        entry = attempt.job.queue_entry()
    if not entry.ended:
        raise NotYet(
            f"vLLM had ended, but {FAILED_START_S} s later your job still held its GPU. "
            "While your script waits for the server, does it test that the server still runs?"
        )
    if entry.state == "COMPLETED":
        raise NotYet(
            "vLLM failed, but your job ended as COMPLETED, so nobody would notice. "
            "Does your script end with a status other than 0 when the server has gone?"
        )


def _tokens_written(attempt: jobs.Attempt, call: Call) -> float | None:
    """None until the server is ready."""
    page = attempt.curl(call, "/metrics", "--max-time", "10")
    counts = re.findall(r"(?m)^vllm:generation_tokens_total\S* (\S+)", page or "")
    return sum(map(float, counts)) if counts else None


def _idle_job(attempt: jobs.Attempt, tokens: float) -> NotYet:
    if tokens:
        return NotYet(
            f"The client stopped sending requests, but {IDLE_S} s later the job still held its "
            "GPU. A job ends when its script ends. What does your script wait for?"
        )
    return NotYet(
        f"The server was ready, but in {IDLE_S} s no request came; see {attempt.job.log}. "
        "Does the server run in the background, and does your script ask on the same socket?"
    )


def _await_end(attempt: jobs.Attempt, call: Call) -> None:
    deadline = time.monotonic() + jobs.START_TIMEOUT_S
    tokens = None
    last_change = time.monotonic()
    while attempt.job.running:
        now = _tokens_written(attempt, call)
        if now != tokens:
            tokens = now
            last_change = time.monotonic()
        elif tokens is not None and time.monotonic() - last_change > IDLE_S:
            raise _idle_job(attempt, tokens)
        if time.monotonic() > deadline:
            raise NotYet(
                f"The job did not end in {jobs.START_TIMEOUT_S // 60} minutes. "
                f"What was it doing last, by {attempt.job.log}?"
            )
        attempt.pause()
        attempt.pause()


def _output_rows(log: Path) -> list[dict[str, Any]]:
    if not _OUT.exists():
        question = "Which line of your script or your client leads to that?"
        if serving.log_lines(log, "ConnectError|APIConnectionError"):
            question = "Does the client start only after the server is ready, and use its socket?"
        raise NotYet(f"The job ended without writing $OUT. {shell.ending(log)}\n{question}")
    lines = [line for line in _OUT.read_bytes().splitlines() if line.strip()]
    try:
        return [dict(json.loads(line)) for line in lines]
    except (ValueError, TypeError):
        raise NotYet(f"{_OUT} has other text than JSON. Is each line one JSON object?") from None


def _follows_schema(row: dict[str, Any]) -> bool:
    return row.get("topic") in _TOPICS and isinstance(row.get("quote"), str)


def _check_rows(rows: list[dict[str, Any]]) -> int:
    """Returns how many rows have the schema's fields. A small model may run out of tokens."""
    ids = [str(row.get("id")) for row in rows]
    if ids != list(_TICKETS):
        is_complete = sorted(ids) == sorted(_TICKETS)
        fault = "in another order than $IN" if is_complete else f"and $IN has {len(_TICKETS)}"
        raise NotYet(
            f"{_OUT} has {len(rows)} rows, {fault}. "
            "Does the client write one line for each row, with that row's `id`?"
        )
    invalid = [row for row in rows if not _follows_schema(row)]
    valid = len(rows) - len(invalid)
    if valid <= len(rows) / 2:
        question = "Does the request have a `response_format`, in the same form as in the lesson?"
        if invalid[0].get("end") == "length" and str(invalid[0].get("invalid")).startswith("{"):
            question = "Is max_tokens high enough for a whole answer?"
        raise NotYet(
            f"Only {valid} of the {len(rows)} rows in {_OUT} have a `topic` and a `quote` by the "
            f"schema. The first other row is:\n{json.dumps(invalid[0]):.400}\n{question}"
        )
    return valid


def judge_lab(answer: object, site: Cluster) -> str:
    script = jobs.script_in(answer)
    jobs.vllm_of(site)  # without one, neither run can be checked
    _check_with_failed_start(script, site)
    print("The job noticed that, and ended. Now the real run.", flush=True)
    with jobs.submitted(script, site, _write_input()) as attempt:
        call = jobs.only_call(attempt)
        attempt.announce_start(call)
        _await_end(attempt, call)
        state = attempt.job.wait()
    log = attempt.job.log
    rows = _output_rows(log)
    valid = _check_rows(rows)
    if state not in ("COMPLETED", "ENDED"):
        raise NotYet(
            f"The output is right, but the job ended as {state}; see {log}. "
            "Which command at the end of your script has a status other than 0?"
        )
    quoted = [row for row in rows if row.get("quote")]
    found = sum(str(row["quote"]) in _TICKETS[str(row["id"])] for row in quoted)
    return (
        f"{valid} of {len(rows)} rows have JSON by the schema, in {_OUT}. "
        f"In {found} of them, the quote is really in the ticket. "
        f"The job then ended by itself, after {attempt.job.seconds:.0f} s."
    )
