"""Public functions read an argument of another type as their command would read its text.

So `max_model_len="32k"` and `rows=1e6` work in a notebook, and what cannot be read gets an error
that names the argument.
"""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, ParamSpec, TypeVar, get_args

from shardlab import InputError
from shardlab.plumbing.options import tokens

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _whole_number(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(str(value))


def _large_number(value: Any) -> int:
    return tokens(value) if isinstance(value, str) else _whole_number(value)


def _text(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return value
    if type(value) is int:  # such as a GPU's number. A float would lose the last 0 of vLLM 0.30
        return str(value)
    raise TypeError


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        raise TypeError
    return [str(word) for word in value]


_READERS: dict[Any, tuple[Callable[[Any], Any], str]] = {
    int: (_whole_number, "a whole number, such as 2 or 8192"),
    float: (float, "a number, such as 0.9 or 40"),
    str: (_text, "text, in quotation marks"),
    Sequence[str]: (_words, 'a list of words, such as ["--max-num-seqs", "64"]'),
}
_MAY_BE_LARGE = ("max_model_len", "input_tokens", "output_tokens", "concurrency", "rows")


def _read(parameter: inspect.Parameter, value: Any) -> Any:
    if value is None and parameter.default is not parameter.empty:
        return parameter.default
    annotation = parameter.annotation
    kind = get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation
    if kind not in _READERS:
        return value
    reader, expected = _READERS[kind]
    if parameter.name in _MAY_BE_LARGE:
        reader = _large_number
    try:
        return reader(value)
    except (TypeError, ValueError):
        # The value is left out, because a flag's value may be a secret.
        raise InputError(f"{parameter.name} must be {expected}.") from None


def reads_arguments(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def reading(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            call = signature.bind(*arguments, **keywords)
        except TypeError:
            return function(*arguments, **keywords)  # Python's own error names the function
        for name, value in call.arguments.items():
            call.arguments[name] = _read(signature.parameters[name], value)
        return function(*call.args, **call.kwargs)

    return reading
