"""What the subcommands share."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from shardlab import InputError

_TOKEN_SUFFIXES = {"k": 1000, "K": 1024}


class Parser(argparse.ArgumentParser):
    """A parser that raises its errors, so that `main` reports them like all others."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse's own would hide a failed write


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


def tokens(text: str) -> int:
    """A number of tokens, as vLLM reads it: 8k is 8,000 and 8K is 8,192."""
    digits = text.rstrip("kK").replace(",", "")
    return int(digits) * _TOKEN_SUFFIXES.get(text[-1:], 1)


def revision_option(add: Callable[..., object]) -> None:
    add(
        "--revision",
        metavar="REV",
        help="a branch, a tag or a commit of the model on the Hub (default: main)",
    )


def engine_version_option(add: Callable[..., object]) -> None:
    add(
        "--engine-version",
        metavar="X.Y.Z",
        help="vLLM's release, for the image, the flags and the plan "
        "(default: the course's, or a newer one if the model needs it)",
    )


def planner_options(add: Callable[..., object]) -> None:
    """Add the options that other subcommands pass on to the planner."""
    add(
        "--max-model-len",
        type=tokens,
        metavar="TOKENS",
        help="default: the model's longest, which costs most",
    )
    for option in ("--dtype", "--quantization", "--kv-cache-dtype"):
        add(option, metavar="NAME", help="as for shardlab plan")
    engine_version_option(add)


def expert_parallel_option(add: Callable[..., object]) -> None:
    add(
        "--expert-parallel",
        "--enable-expert-parallel",
        action="store_true",
        help="give each GPU whole experts, in place of a part of every expert",
    )
