"""Layer 5, the `shardlab` command.

Each subcommand imports its libraries only when it runs, so that the command starts quickly.
"""

import contextlib
import errno
import io
import os
import sys
from typing import Any, TextIO

from shardlab import InputError, ShardlabError
from shardlab.cli import batch, course, doctor, explain, jobs, manifest, plan, reach, teaching
from shardlab.cli.common import Parser

_WITH_VLLM_FLAGS = ("plan", "script", "serve", "manifest")
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)

_FAILURE = 1
_BAD_INPUT = 2
# The statuses that a shell gives to a program that ends by SIGINT or SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def parser() -> Parser:
    """The parser of the whole command line."""
    whole = Parser(
        prog="shardlab", description="Run a language model that is too big or too slow for one GPU."
    )
    commands = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (plan, batch, jobs, reach, manifest, doctor, explain, course, teaching):
        module.add_to(commands)
    return whole


def _split_off_vllm_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those after `--`, which some subcommands pass on to vLLM."""
    if "--" not in words:
        return words, []
    dashes = words.index("--")
    has_site = any(word.partition("=")[0] == "--site" for word in words[:dashes])
    if words[0] not in _WITH_VLLM_FLAGS and not (words[0] == "batch" and has_site):
        return words, []
    return words[:dashes], words[dashes + 1 :]


def _not_understood(word: str, command: str) -> InputError:
    option = word.split("=")[0]  # the value may be a secret
    message = f"{option} is not understood."
    if command == "batch" and not word.startswith("-"):
        message += " A value with spaces needs quotation marks, as in: --choices 'yes, no'."
    if command in _WITH_VLLM_FLAGS:
        message += " Flags for vLLM go last, after two dashes."
    return InputError(f"{message} See: shardlab {command} --help")


def _run_subcommand(words: list[str]) -> int:
    own_words, vllm_flags = _split_off_vllm_flags(words)
    known, unknown = parser().parse_known_args(own_words)
    arguments: dict[str, Any] = vars(known)
    command = arguments.pop("command")
    run = arguments.pop("run")
    if unknown:
        raise _not_understood(unknown[0], command)
    if vllm_flags:
        arguments["flags"] = vllm_flags
    return int(run(**arguments) or 0)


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
    """One line for an error of the operating system that no subcommand has explained."""
    reason = error.strerror or str(error)
    if error.errno in _DISK_IS_FULL:
        target = error.filename or "the output"
        return f"Cannot write {target}: {reason}. Free some space, or write to another disk."
    if error.filename:
        return f"Cannot use {error.filename}: {reason}."
    return f"The operating system reported an error: {reason}."


def _run_and_flush(words: list[str]) -> int:
    try:
        return _run_subcommand(words)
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
