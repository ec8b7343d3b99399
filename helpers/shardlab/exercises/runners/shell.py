"""Running the learner's shell commands, with their logs in a folder beside the notebook."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from shardlab import ShardlabError, diagnosis, serving
from shardlab.exercises.verdicts import CannotCheck, NotYet
from shardlab.plumbing.secrets import redact

LOGS = Path("logs")
_LINES_SHOWN = 6
_LONGEST_LINE = 300


def temporary_folder(prefix: str) -> TemporaryDirectory[str]:
    """A folder beside the notebook, where all nodes of a cluster can see it."""
    LOGS.mkdir(exist_ok=True)
    return TemporaryDirectory(prefix=prefix, dir=LOGS.absolute(), ignore_cleanup_errors=True)


def start(commands: str, env: Mapping[str, str], log: Path) -> serving.Server:
    """Run `commands` in the background. They end with the kernel at the latest."""
    if os.name != "posix" or not shutil.which("bash"):
        raise CannotCheck(
            "This lab runs shell commands, and there is no bash here. "
            "Use WSL 2, or compare your commands with the solution."
        )
    return serving.start(["bash", "-c", commands], env, log=log)


def wait(process: serving.Server, seconds: float, if_endless: str) -> int:
    """The exit status. A process that takes longer is stopped, and `if_endless` is the reply."""
    try:
        return process.wait(seconds)
    except ShardlabError as error:
        raise NotYet(if_endless) from error


def last_lines(log: Path, count: int = _LINES_SHOWN) -> str:
    lines = serving.log_lines(log)[-count:]
    return "\n".join(redact(line.strip())[:_LONGEST_LINE] for line in lines) or "(nothing)"


def last_line(log: Path) -> str:
    return last_lines(log, 1)


def ending(log: Path) -> str:
    return f"The log, {log}, ends with:\n{last_lines(log)}"


def first_error(log: Path) -> str | None:
    """The program's own message, with a cause only if the message is a known one.

    The catalogue's fix is left out, because it is for real jobs and may break the lab's rules.
    """
    findings = diagnosis.explain(log) if log.exists() else ()
    if not findings:
        return None
    first = findings[0]
    quoted = f"The log is {log}, and its first error is in line {first.line}:\n{first.text}"
    return f"{quoted}\nLikely cause: {first.cause}" if first.title else quoted
