"""The output's columns: the input's own, and then those of the answer.

With a schema, a table also gets each top-level field of the responses. A nested value is JSON text
there, except in Parquet. A field that is named like one of our columns gets `response_` in front.
"""

import functools
import json
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from shardlab.batch.notes import Notify
from shardlab.batch.read.formats.limits import MAX_COLUMNS
from shardlab.batch.request import Answer, Record

_ALWAYS = ("response", "error", "finish_reason", "prompt_tokens", "completion_tokens")
_OWN = (*_ALWAYS, "reasoning", "sample")
_WHOLE_NUMBERS = ("prompt_tokens", "completion_tokens", "sample")
_SCHEMA_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


class Result(NamedTuple):
    """One row of the output."""

    position: int  # in the input, counted from 0, blank rows included
    record: Record
    answer: Answer


Results = Callable[[], Iterator[Result]]  # each call starts a new pass


@dataclass(frozen=True)
class Columns:
    of_input: list[str]
    has_reasoning: bool
    has_samples: bool
    labels: tuple[str, ...]
    is_table: bool  # then each label's probability, and each field, has a column of its own
    schema: Mapping[str, Any] | None = None  # of each response
    fields: tuple[str, ...] = ()  # of the responses, as `with_fields_of` finds them

    @property
    def _properties(self) -> Mapping[str, Any]:
        properties = (self.schema or {}).get("properties")
        return properties if isinstance(properties, Mapping) else {}

    def with_fields_of(self, results: Results, notify: Notify) -> Self:
        """With the schema's own fields, and then any others that the responses have."""
        if self.schema is None or not self.is_table:
            return self
        fields = dict.fromkeys(self._properties)
        for result in results():
            fields |= dict.fromkeys(_fields_in(result.answer))
            if len(fields) > MAX_COLUMNS:
                notify(
                    f"The answers have over {MAX_COLUMNS:,} different fields. The first ones get "
                    "columns, and the others are only in the column `response`."
                )
                break
        columns = replace(self, fields=tuple(fields)[:MAX_COLUMNS])
        for field, name in columns.of_fields.items():
            if name != field:
                notify(f"The answers' field {field!r} is in the column {name!r}.")
        return columns

    @functools.cached_property
    def of_fields(self) -> dict[str, str]:
        """The name of each field's column."""
        taken = {*_OWN, *self.fields}
        return {
            field: _prefixed("response_", field, taken) if field in _OWN else field
            for field in self.fields
        }

    @functools.cached_property
    def of_answer(self) -> dict[str, type]:
        """Each column's type. It is `object` for a field whose values must show their type."""
        names = list(_ALWAYS)
        if self.has_reasoning:
            names.append("reasoning")
        if self.has_samples:
            names.append("sample")
        types: dict[str, type] = {name: int if name in _WHOLE_NUMBERS else str for name in names}
        for field, name in self.of_fields.items():
            types[name] = _declared_type(self._properties.get(field))
        if not self.labels:
            return types
        if self.is_table:
            types |= {f"probability_{label}": float for label in self.labels}
        else:
            types["probabilities"] = dict
        return types | {"label_mass": float}

    @functools.cached_property
    def renamed(self) -> dict[str, str]:
        """New names for those of the input's columns that are named like one of the answer."""
        taken = {*self.of_input, *self.of_answer}
        new_names = {}
        for name in self.of_input:
            if name in self.of_answer:
                new_names[name] = _prefixed("input_", name, taken)
                taken.add(new_names[name])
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
        if self.fields:
            given = _fields_in(answer)
            answer = answer | {name: given.get(field) for field, name in self.of_fields.items()}
        return {name: answer[name] for name in self.of_answer if name in answer}

    def cells(self, result: Result) -> list[Any]:
        """A value for each name in the header."""
        of_answer = map(self.values(result.answer).get, self.of_answer)
        return [*map(result.record.get, self.of_input), *of_answer]


def _prefixed(prefix: str, name: str, taken: Container[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def _fields_in(answer: Answer) -> dict[str, Any]:
    value = json.loads(answer.get("response") or "null", strict=False)
    return value if isinstance(value, dict) else {}


def _declared_type(schema: Any) -> type:
    """Of a schema such as {"type": "number"}, or {"type": ["number", "null"]}."""
    declared = schema.get("type") if isinstance(schema, Mapping) else None
    names = set(declared if isinstance(declared, list) else [str(declared)]) - {"null"}
    return _SCHEMA_TYPES.get(names.pop(), object) if len(names) == 1 else object
