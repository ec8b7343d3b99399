"""The `shardlab` command: options, printing and exit statuses, but no decisions.

Each command is the function `run` in the file of its name; parsing.py lists them. A command
imports a slow room only when it runs, so that its help and its usage errors come quickly.
"""

import contextlib
import errno
import io
import os
import sys
from typing import TextIO

from shardlab import InputError, ShardlabError
from shardlab.cli import parsing

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)

_FAILURE = 1
_BAD_INPUT = 2
# The statuses that a shell gives to a program that ends by SIGINT or SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _flush(stream: TextIO) -> None:
    """Flush the stream. If that fails, drop its text, or Python would fail on it again at exit."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def _report(message: str) -> None:
    """Print an error. If standard error cannot be written either, only the status can tell."""
    if sys.stderr is None:
        return
    with contextlib.suppress(OSError):
        try:
            print(f"shardlab: {message}", file=sys.stderr)
        finally:
            _flush(sys.stderr)


def _system_error_text(error: OSError) -> str:
    """One line for an error of the operating system that no command has explained."""
    reason = error.strerror or str(error)
    if error.errno in _DISK_IS_FULL:
        target = error.filename or "the output"
        return f"Cannot write {target}: {reason}. Free some space, or write to another disk."
    if error.filename:
        return f"Cannot use {error.filename}: {reason}."
    return f"The operating system reported an error: {reason}."


def _run_and_flush(words: list[str]) -> int:
    try:
        run, arguments = parsing.parse(words)
        return run(**arguments) or 0
    except ShardlabError as error:
        _report(str(error))
        return _BAD_INPUT if isinstance(error, InputError) else _FAILURE
    finally:
        _flush(sys.stdout)  # also after --help, which ends by SystemExit


def main(argv: list[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if sys.stdout is None:
        _report("Standard output is closed. To discard the output, send it to /dev/null.")
        return _FAILURE
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job may run in a locale that has only ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run_and_flush(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:  # the reader of our output, such as `head`, has ended
        return _PIPE_CLOSED
    except OSError as error:
        _report(_system_error_text(error))
        return _FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
