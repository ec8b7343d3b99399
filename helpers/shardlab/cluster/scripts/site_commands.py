"""A site's shell lines as the body of a bash function that `run_strictly` can run."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from shardlab import InputError

_INDENT = "    "
# Bash does not count the failure of `a` in `a && b` as an error. This line makes it one.
_CHECK_STATUS = "require_success"


def function_body(lines: Sequence[str], key: str) -> str:
    """The lines as a function's body. `key` names the site's key that they come from."""
    body = []
    for command in _commands(lines, key):
        # Only the first line is indented, since spaces would change a here-document or a text.
        body.append(_INDENT + command)
        if "&&" in command:
            body.append(_INDENT + _CHECK_STATUS)
    if all(line.lstrip().startswith("#") for line in "\n".join(body).splitlines()):
        body.append(_INDENT + ":")  # a function needs at least one command
    return "\n".join(body)


def _commands(lines: Sequence[str], key: str) -> list[str]:
    """The lines grouped into whole commands, so that a loop or a here-document is one of them."""
    text = "\n".join(lines)
    if not text.strip():
        return []
    if os.name != "posix" or not shutil.which("bash"):  # a script may be written on a laptop
        return [text.strip()]

    commands = []
    unfinished: list[str] = []
    for line in text.split("\n"):
        if not unfinished and not line.strip():
            continue
        unfinished.append(line)
        command = "\n".join(unfinished)
        if _is_whole(command):
            commands.append(command.lstrip())
            unfinished = []
    if unfinished:
        raise InputError(
            f"The site's {key} is not valid bash from this line on: {unfinished[0].strip()!r}. "
            "Look for a missing fi, done or quotation mark in the site file."
        )
    return commands


def _is_whole(command: str) -> bool:
    """Whether bash can parse the command as the end of a function. Nothing is run."""
    function = f"f() {{\n:\n{command}\n}}\n"
    parsed = subprocess.run(["bash", "-n"], input=function.encode(), capture_output=True)
    return parsed.returncode == 0
