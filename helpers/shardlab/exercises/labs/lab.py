"""What all labs share: the ways in which a check ends, and calling the learner's functions."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from shardlab import InputError
from shardlab.exercises.verdicts import HOW_TO_TRY, NOT_CHECKED, NOT_TRIED, RIGHT, WRONG

_LONGEST_ERROR = 300


class NotTried(Exception):
    """The learner has left the `...` in place."""


class NotYet(Exception):
    """The try is wrong. The message gives the likely cause, and asks a question."""


class CannotCheck(Exception):
    """This machine cannot run the lab. The message says what the learner can still do."""


# A lab's check returns what it saw of a right answer, or raises one of the above.
Judge = Callable[..., str]


def verdict(judge: Judge, answer: object, **given: Any) -> tuple[str, str]:
    """The verdict, and the reply that follows it."""
    if answer is ...:
        return NOT_TRIED, HOW_TO_TRY
    try:
        inspect.signature(judge).bind(answer, **given)
    except TypeError as error:
        raise InputError(
            f"The line that calls the check has been changed ({error}). "
            "Copy its arguments from the solution's last line."
        ) from None
    try:
        return RIGHT, judge(answer, **given)
    except NotTried:
        return NOT_TRIED, HOW_TO_TRY
    except NotYet as reply:
        return WRONG, str(reply)
    except CannotCheck as reply:
        return NOT_CHECKED, str(reply)


def parts(answer: object, *names: str) -> tuple[Any, ...]:
    """An answer of several parts, all of which must be filled in."""
    if not isinstance(answer, tuple | list) or len(answer) != len(names):
        raise NotYet(f"The check needs ({', '.join(names)}). Has its line been changed?")
    missing = [name for name, part in zip(names, answer, strict=True) if _is_blank(part)]
    if len(missing) == len(names):
        raise NotTried
    if missing:
        raise NotYet(f"`{missing[0]}` still has its `...`. What belongs there?")
    return tuple(answer)


def _is_blank(part: object) -> bool:
    return part is ... or (isinstance(part, str) and part.strip() in ("", "..."))


def text(answer: object, what: str) -> str:
    """An answer that must be text, such as a command line."""
    if _is_blank(answer):
        raise NotTried
    if not isinstance(answer, str):
        raise NotYet(f"The check needs {what} as text. Are the quotation marks missing?")
    return answer


def require_function(answer: object) -> Callable[..., Any]:
    if not callable(answer):
        raise NotYet("The check needs the function itself. Are there brackets after its name?")
    return answer


def error_text(error: BaseException) -> str:
    message = traceback.format_exception_only(error)[-1].strip()
    return message[:_LONGEST_ERROR].removesuffix(".")


def call(answer: object, *arguments: object, question: str) -> Any:
    """Call the learner's function. `question` follows the report of an error in it."""
    function = require_function(answer)
    try:
        result = function(*arguments)
    except Exception as error:
        raise NotYet(f"Your function raised {error_text(error)}. {question}") from error
    if result is ...:
        raise NotTried
    if result is None:
        raise NotYet("Your function returned nothing. Is `return` missing?")
    return result
