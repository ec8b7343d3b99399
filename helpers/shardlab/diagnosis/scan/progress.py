"""Signs that a job went on, so that the errors before them matter less."""

import re

from shardlab.diagnosis.catalogue.patterns import Pattern
from shardlab.diagnosis.reading.lines import REACH, Line


def _signs(*texts: str) -> tuple[Pattern, ...]:
    return tuple(Pattern(text) for text in texts)


STARTED = _signs(
    "Application startup complete",
    "Uvicorn running on",
    "READY after {} s: node",
    "Jupyter Server {} is running at",
)
WORKED = _signs(
    'completions HTTP/1.1" 200',
    "Processed prompts: 100%",
    "Running batch: 100%",
    "Generated text:",
)
# One rank may say these after another has failed, so they only end a wait.
WENT_ON = _signs(
    "Step created",
    "has been allocated resources",
    "Connected to Ray cluster",
    "Ray runtime started",
    "Started a local Ray instance",
    "Init COMPLETE",
    "Download complete",
    "files: 100%",
    "shards: 100%",
    "Loading weights: 100%",
    "Starting to load model",
    "Successfully assigned",
    "Server is ready",
    "Server is up",
    "Model loading took",
    "Loading model weights took",
    "Graph capturing finished",
    "Submitted batch job",
    '"choices":[{',
)
_WAITING = re.compile(
    r"(?i)NCCL INFO (?!.*COMPLETE)|waiting|retrying|broadcast block|no (?:more|further) output"
    r"|slurmstepd|srun:|STOPPED: .*limit"
)
_SUCCESS = re.compile(
    r"(?i)\b(?:done|finished|completed?|succe\w+|ready|ok|passed"
    r"|toks?/s|tokens/s|tokens in|code:? 0)\b"
)
# A script may echo "Job finished" whatever happened, so "job" is among these.
_DOUBT = re.compile(r"(?i)\b(?:not|job|fail\w*|waiting)\b")
_LINE = re.compile(rf"[^\r\n]{{1,{REACH}}}")


def last_lines(tail: str) -> list[Line]:
    """The last line that is not about waiting, and those after it."""
    lines: list[Line] = []
    for match in reversed(list(_LINE.finditer(tail))):
        line = Line(tail, match.start(), match.end())
        if not re.search(r"\w\w", line.message):
            continue
        lines.insert(0, line)
        if not _WAITING.search(line.message):
            break
    return lines


def reports_success(line: Line) -> bool:
    if line.is_logged_error or line.is_exception or _DOUBT.search(line.text):
        return False
    return bool(_SUCCESS.search(line.text))
