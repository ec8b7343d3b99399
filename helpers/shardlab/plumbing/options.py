"""Declaring an option once, for the command line and for Python.

An option is a parameter of a function, or a field of a class that groups several:

    top_k: Annotated[int | None, "sample among the K likeliest tokens", "K"] = None

That gives the flag --top-k its name, type, help and default. After the help may come:

    a word             the value's name in the help, in place of N or NAME
    a flag             a second name for the option, such as "--tensor-parallel-size"
    a function         what reads the value, if that is not str, int, float or Path
    REPEATED           the option takes a list of values
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from shardlab import InputError

REPEATED = object()
MOST_GPUS = 1024
_TOKEN_SUFFIXES = {"k": 1000, "K": 1024}


class Option:
    """What the declaration of one option says."""

    def __init__(self, name: str, annotation: Any, default: Any) -> None:
        self.name = name
        self.default = default
        self.is_required = default is inspect.Parameter.empty
        self.type, self.help, *details = get_args(annotation)
        if not (self.is_required or default is False or default in (None, ())):
            self.help += f" (default: {default})"

        types = get_args(self.type) or (self.type,)
        self.parse: Callable[[str], Any] = next((t for t in (int, float, Path) if t in types), str)
        self.metavar = "N" if self.parse in (int, float) else "NAME"
        self.flags = [flag(name)]
        self.is_repeated = False
        for detail in details:
            if detail is REPEATED:
                self.is_repeated = True
            elif callable(detail):
                self.parse = detail
            elif detail.startswith("--"):
                self.flags.append(detail)
            else:
                self.metavar = detail


def options_in(group: type) -> list[Option]:
    fields = inspect.get_annotations(group)
    return [Option(name, fields[name], getattr(group, name, None)) for name in fields]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def tokens(text: str) -> int:
    """A number of tokens, as vLLM reads it: 8k is 8,000 and 8K is 8,192."""
    digits = text.rstrip("kK").replace(",", "")
    return int(digits) * _TOKEN_SUFFIXES.get(text[-1:], 1)


def check_counts(**counts: int | None) -> None:
    """Each keyword is an option that counts GPUs, nodes or replicas."""
    for name, count in counts.items():
        if count is not None and not 1 <= count <= MOST_GPUS:
            raise InputError(f"{flag(name)} must be from 1 to {MOST_GPUS:,}, not {count}.")


# These are here because both batch.run and the other commands have them.
Revision = Annotated[
    str | None, "a branch, a tag or a commit of the model on the Hub (default: main)", "REV"
]
Tp = Annotated[
    int | None,
    "GPUs that share each layer, with vLLM (default: what the model needs)",
    "--tensor-parallel-size",
]
Pp = Annotated[
    int | None,
    "pipeline stages, with vLLM (default: what the model needs)",
    "--pipeline-parallel-size",
]
