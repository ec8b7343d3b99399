"""The ways in which a check ends, and the words with which its reply then begins."""

import inspect
from collections.abc import Callable

from shardlab import InputError
from shardlab.teaching.progress import RIGHT as RIGHT
from shardlab.teaching.progress import WRONG as WRONG

NOT_TRIED = "Not tried yet"
NOT_CHECKED = "Not checked"

_HOW_TO_TRY = "Put your answer in place of the `...` and run the cell again."


class NotTried(Exception):
    """The learner has left the `...` in place."""


class NotYet(Exception):
    """The try is wrong. The message gives the likely cause. In a lab, it ends with a question."""


class CannotCheck(Exception):
    """This machine cannot run the lab. The message says what the learner can still do."""


# A judge returns its reply to a right answer, or raises one of the above.
Judge = Callable[..., str]


def verdict(judge: Judge, answer: object, **given: object) -> tuple[str, str]:
    """The verdict, and the reply that follows it."""
    if answer is ...:
        return NOT_TRIED, _HOW_TO_TRY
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
        return NOT_TRIED, _HOW_TO_TRY
    except NotYet as reply:
        return WRONG, str(reply)
    except CannotCheck as reply:
        return NOT_CHECKED, str(reply)
