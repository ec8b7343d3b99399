"""Running the learner's shell commands, with their logs in a folder beside the notebook."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from shardlab import ShardlabError, serving
from shardlab.exercises.verdicts import CannotCheck, NotYet
from shardlab.plumbing.secrets import redact

LOGS = Path("logs")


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


def last_line(log: Path) -> str:
    lines = serving.log_lines(log)
    return redact(lines[-1].strip())[:300] if lines else "(nothing)"
