"""Judging an answer against the right one and the typical wrong ones."""

import copy
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from shardlab.exercises.answers import call
from shardlab.exercises.verdicts import NotTried, NotYet

_NUMBER_AS_PRINTED = re.compile(r"\d{1,3}(,\d{3})+")


def _without_commas(answer: Any) -> Any:
    """The number that a learner means by 262,144, which Python reads as the pair (262, 144)."""
    printed = answer
    if isinstance(answer, tuple) and all(isinstance(group, int) for group in answer):
        printed = ",".join(f"{group:03}" for group in answer)
    if isinstance(printed, str) and _NUMBER_AS_PRINTED.fullmatch(printed.strip()):
        return int(printed.replace(",", ""))
    return answer


def _comparable(value: Any) -> Any:
    """Tensors, arrays, tuples, ranges and sets become lists. Text is trimmed, in lower case."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | range):
        return [_comparable(item) for item in value]
    if isinstance(value, str):
        return value.strip(" .()").lower()
    return value


def _same(first: Any, second: Any, tolerance: float) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        if len(first) != len(second):
            return False
        return all(_same(a, b, tolerance) for a, b in zip(first, second, strict=True))
    if isinstance(first, Real) and isinstance(second, Real):
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=1e-9)
    return type(first) is type(second) and bool(first == second)


def _unchanged(value: Any) -> Any:
    return value


def in_any_order(value: Any) -> Any:
    """A `tidy` function for answers whose order does not matter."""
    if isinstance(value, list):
        return sorted(value, key=repr)
    return value


@dataclass(frozen=True, kw_only=True)
class Exercise:
    """One exercise's right answer, its typical wrong answers, and the reply to each.

    With `cases`, the answer is a function, and so are `right` and each mistake. They are compared
    by what they return for those arguments.
    """

    right: Any
    praise: str
    mistakes: Sequence[tuple[Any, str]]  # a wrong answer, and the reply to it
    hint: str  # the reply to any other wrong answer
    cases: Sequence[tuple[Any, ...]] = ()
    tolerance: float = 1e-6
    tidy: Callable[[Any], Any] = _unchanged  # gives equally good answers one form

    def judge(self, answer: Any) -> str:
        """The praise for a right answer. Any other raises NotTried or NotYet."""
        if answer is None:
            raise NotTried
        if isinstance(self.right, Real):
            answer = _without_commas(answer)
        results = self._results(answer)
        expected = self._results(self.right)
        if not _same(results, expected, self.tolerance):
            raise NotYet(self._reply_to_wrong(results, expected))
        return self.praise

    def _results(self, answer: Any) -> list[Any]:
        results = [answer]
        if self.cases:
            cases = copy.deepcopy(self.cases)  # the function may change its arguments
            results = [call(answer, *case) for case in cases]
        return [self.tidy(_comparable(result)) for result in results]

    def _reply_to_wrong(self, results: list[Any], expected: list[Any]) -> str:
        for mistake, reply in self.mistakes:
            if _same(results, self._results(mistake), self.tolerance):
                return reply
        if isinstance(results[0], str) and not isinstance(expected[0], str):
            return "That is text. Give the value without quotation marks or a unit."
        for case, result, right in zip(self.cases, results, expected, strict=False):
            if not _same(result, right, self.tolerance):
                arguments = ", ".join(map(repr, case))
                return f"For {arguments} it gave {result!r}. {self.hint}"
        return self.hint
