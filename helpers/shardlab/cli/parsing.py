"""From the words of a command line to a command's function and its arguments.

A command's file has `run`, whose parameters are its arguments and, after the `*`, its options.
It may also have GROUPS of further options, which `run` gets as `**options`, a USAGE and an EPILOG.
Only what the user gave is passed on, so each default stays with the call that uses it.
"""

import argparse
import importlib
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from types import ModuleType
from typing import Any, NoReturn

from shardlab import InputError
from shardlab.plumbing.options import Option, options_in

COMMANDS = {
    "plan": "work out whether a model fits, on how many GPUs, and how fast it will be",
    "batch": "answer a file of prompts; the same command resumes",
    "site": "list the sites, check and print one, or draft yours",
    "script": "print a job script for a model and a site",
    "serve": "plan, submit, and wait until the server is ready",
    "status": "show your servers and batches, or why the last ended",
    "stop": "end a server or a batch, and give its GPUs back",
    "tunnel": "print the ssh command that brings a server to your laptop",
    "chat": "talk to a server, in the terminal or on a web page",
    "share": "let others on the cluster use your server, with a key",
    "manifest": "print a deployment for Run:ai or Kubernetes",
    "doctor": "check this machine for trouble; the report is safe to share",
    "explain": "say why a job failed or is slow, from its log",
    "lessons": "copy the lessons and job scripts; never overwrites your work",
    "practice": "start or stop a two-node Slurm cluster on this machine",
    "fetch": "download models, for working offline",
    "kernel": "register the course's environment with a JupyterHub",
    "rehearse": "run the lessons here, and write a report",
}
_WITH_VLLM_FLAGS = ("plan", "script", "serve", "manifest")
_VALUE_OF_AMBIGUOUS_OPTION = r"(?s)^(ambiguous option: [^=]*)=.*( could match )"


class _Parser(argparse.ArgumentParser):
    """A parser that raises its errors, so that `main` reports them like all others."""

    def error(self, message: str) -> NoReturn:
        message = re.sub(_VALUE_OF_AMBIGUOUS_OPTION, r"\1\2", message)  # it may be a secret
        raise InputError(f"{message}. See: {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse's own would hide a failed write


def _file_of(command: str) -> ModuleType:
    return importlib.import_module(f"shardlab.cli.{command}")


def _add_option(add: Callable[..., object], option: Option) -> None:
    if option.type is bool:
        add(*option.flags, action="store_true", help=option.help)
        return
    add(
        *option.flags,
        action="append" if option.is_repeated else "store",
        required=option.is_required,
        type=option.parse,
        metavar=option.metavar,
        help=option.help,
    )


def _add_positional(add: Callable[..., object], option: Option) -> None:
    count = None
    if not option.is_required:
        count = "*" if option.is_repeated else "?"
    add(option.name, nargs=count, type=option.parse, metavar=option.metavar, help=option.help)


def parser_of(command: str) -> argparse.ArgumentParser:
    file = _file_of(command)
    parser = _Parser(
        prog=f"shardlab {command}",
        usage=getattr(file, "USAGE", None),
        epilog=getattr(file, "EPILOG", None),
        argument_default=argparse.SUPPRESS,
    )
    for parameter in inspect.signature(file.run).parameters.values():
        if parameter.kind is Parameter.VAR_KEYWORD:
            continue
        add = _add_option if parameter.kind is Parameter.KEYWORD_ONLY else _add_positional
        add(parser.add_argument, Option(parameter.name, parameter.annotation, parameter.default))
    for group in getattr(file, "GROUPS", ()):
        title, _, description = (inspect.getdoc(group) or "").partition("\n\n")
        section = parser.add_argument_group(title.rstrip("."), description or None)
        for option in options_in(group):
            _add_option(section.add_argument, option)
    return parser


def _overview() -> argparse.ArgumentParser:
    """A parser that knows only the names of the commands, and so imports none of them."""
    parser = _Parser(
        prog="shardlab", description="Run a language model that is too big or too slow for one GPU."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, summary in COMMANDS.items():
        commands.add_parser(command, help=summary)
    return parser


def _split_off_vllm_flags(command: str, words: list[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those after `--`, which some commands pass on to vLLM."""
    if "--" not in words:
        return words, []
    dashes = words.index("--")
    has_site = any(word.partition("=")[0] == "--site" for word in words[:dashes])
    if command not in _WITH_VLLM_FLAGS and not (command == "batch" and has_site):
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


def parse(words: list[str]) -> tuple[Callable[..., int | None], dict[str, Any]]:
    """The command's `run`, which returns the exit status or None for 0, and its arguments."""
    command = _overview().parse_args(words[:1]).command
    own_words, vllm_flags = _split_off_vllm_flags(command, words[1:])
    known, unknown = parser_of(command).parse_known_args(own_words)
    if unknown:
        raise _not_understood(unknown[0], command)
    arguments = vars(known)
    if vllm_flags:
        arguments["flags"] = vllm_flags
    return _file_of(command).run, arguments
