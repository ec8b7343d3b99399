"""The output's columns: the input's own, and then those of the answer."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._request import Answer, Record

_ALWAYS = ("response", "error", "finish_reason", "prompt_tokens", "completion_tokens")
_WHOLE_NUMBERS = ("prompt_tokens", "completion_tokens", "sample")


class Result(NamedTuple):
    """One row of the output."""

    position: int  # in the input, counted from 0, blank rows included
    record: Record
    answer: Answer


@dataclass(frozen=True)
class Columns:
    of_input: list[str]
    has_reasoning: bool
    has_samples: bool
    labels: tuple[str, ...]
    is_table: bool  # then each label's probability has a column of its own

    @functools.cached_property
    def of_answer(self) -> dict[str, type]:
        names = list(_ALWAYS)
        if self.has_reasoning:
            names.append("reasoning")
        if self.has_samples:
            names.append("sample")
        types: dict[str, type] = {name: int if name in _WHOLE_NUMBERS else str for name in names}
        if self.is_table:
            return types | {f"probability_{label}": float for label in self.labels}
        return types | {"probabilities": dict} if self.labels else types

    @functools.cached_property
    def renamed(self) -> dict[str, str]:
        """New names for those of the input's columns that are named like one of the answer."""
        new_names = {}
        for name in self.of_answer:
            if name in self.of_input:
                new_name = f"input_{name}"
                while new_name in self.of_input:
                    new_name = f"input_{new_name}"
                new_names[name] = new_name
        return new_names

    @property
    def header(self) -> list[str]:
        return [*(self.renamed.get(name, name) for name in self.of_input), *self.of_answer]

    def values(self, answer: Answer) -> dict[str, Any]:
        """The answer's values, without those that it lacks."""
        if self.is_table and "probabilities" in answer:
            shares = answer["probabilities"].items()
            answer = answer | {f"probability_{label}": share for label, share in shares}
        if self.has_reasoning:
            answer = {"reasoning": ""} | answer
        return {name: answer[name] for name in self.of_answer if name in answer}
