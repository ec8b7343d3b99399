"""Reading what a learner hands to a check: text, several parts, or a function."""

import shlex
import traceback
from collections.abc import Callable
from typing import Any

from shardlab.exercises.verdicts import NotTried, NotYet
from shardlab.plumbing.secrets import redact

_LONGEST_ERROR = 300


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


def shell_words(answer: object, what: str) -> list[str]:
    """An answer that must be text, divided into words as a shell would divide it."""
    try:
        return shlex.split(text(answer, what))
    except ValueError as error:
        raise NotYet(f"The check cannot read {what}: {error}. Is every quote closed?") from error


def require_function(answer: object) -> Callable[..., Any]:
    if not callable(answer):
        raise NotYet("The check needs the function itself. Are there brackets after its name?")
    return answer


def error_text(error: BaseException) -> str:
    message = traceback.format_exception_only(error)[-1].strip()
    return redact(message)[:_LONGEST_ERROR].removesuffix(".")


def _failing_line(error: Exception) -> str:
    """The line of the learner's function, as a phrase. A wrong call never reaches a line."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    return f" in the line `{redact(frames[0].line)}`" if frames and frames[0].line else ""


def call(answer: object, *arguments: object, about_names: str = "") -> Any:
    """Call the learner's function. `about_names` is the question if it uses an unknown name."""
    function = require_function(answer)
    try:
        result = function(*arguments)
    except Exception as error:
        question = "What does that message say is wrong?"
        if not str(error):
            question = "How does that line differ from the lesson's own?"
        elif about_names and isinstance(error, AttributeError | KeyError | NameError):
            question = about_names
        report = f"Your function stopped{_failing_line(error)}, with {error_text(error)}."
        raise NotYet(f"{report} {question}") from error
    if result is ...:
        raise NotTried
    if result is None:
        raise NotYet("Your function returned nothing. Is `return` missing?")
    return result
