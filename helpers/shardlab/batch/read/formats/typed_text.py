"""Dates, times and decimals, which a record holds as text, and a sheet gets back as values."""

import datetime
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal

from shardlab.batch.request import Record

SHEET_DIGITS = 15
_FIRST_SHEET_DAY = "1900-03-01"  # spreadsheet programs disagree about the days before it
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d{3}0*)?")  # a sheet keeps milliseconds
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")


class TypedText(str):
    """Text that was a date, a time or a decimal in the input."""


def sheet_value(text: str) -> object:
    """The value that `text` stands for, or the text itself if a sheet would change that value."""
    day, _, time = text.partition(" ")
    with suppress(ValueError):
        if _DATE.fullmatch(day) and day >= _FIRST_SHEET_DAY:
            if not time:
                return datetime.date.fromisoformat(text)
            if _TIME.fullmatch(time):
                return datetime.datetime.fromisoformat(text)
        if _TIME.fullmatch(text):
            return datetime.time.fromisoformat(text)
    if _DECIMAL.fullmatch(text):
        digits = text.rstrip("0") if "." in text else text
        if len(Decimal(digits).as_tuple().digits) <= SHEET_DIGITS:
            return float(text)
    return text


class TypedColumns:
    """Finds the columns in which `sheet_value` changes only text that had a type."""

    def __init__(self) -> None:
        self._typed: set[str] = set()
        self._with_similar_text: set[str] = set()

    def watch(self, records: Iterable[Record | None]) -> Iterator[Record | None]:
        for record in records:
            for name, value in (record or {}).items():
                if isinstance(value, TypedText):
                    self._typed.add(name)
                elif isinstance(value, str) and sheet_value(value) is not value:
                    self._with_similar_text.add(name)
            yield record

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._typed - self._with_similar_text)
