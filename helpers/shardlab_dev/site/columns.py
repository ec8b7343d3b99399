"""Telling the rows of a printed table from printed prose, since only prose may wrap."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pygments.lexer import Lexer  # type: ignore[import-untyped]
from pygments.token import Generic, Text  # type: ignore[import-untyped]

# A cell follows a gap inside its line, or a deeper indent than prose has.
_CELL = re.compile(r"(?:\S {2,}|\S\t+|^ {5,})(?=(\S+))")
_RULE = re.compile(r"[-=─]{5}")
_WORD = re.compile(r"\S+")


def _cells(line: str) -> list[tuple[int, int]]:
    return [match.span(1) for match in _CELL.finditer(line)]


def _lines_up(line: str, row: str) -> bool:
    """The widest entry of a column leaves no gap, but it starts or ends where the others do."""
    words = [match.span() for match in _WORD.finditer(line)]
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    cells = _cells(row)
    return bool(cells) and all(start in starts or end in ends for start, end in cells)


def _differ_only_in_numbers(line: str, other: str) -> bool:
    return bool(line.strip()) and re.sub(r"[\d ]", "0", line) == re.sub(r"[\d ]", "0", other)


def rows(lines: list[str]) -> set[int]:
    """The indexes of the lines that stand in columns."""
    found = {index for index, line in enumerate(lines) if _cells(line) or _RULE.search(line)}
    for index, (upper, lower) in enumerate(pairwise(lines)):
        aligned = _lines_up(upper, lower) or _lines_up(lower, upper)
        if aligned or _differ_only_in_numbers(upper, lower):
            found |= {index, index + 1}
    return found


class PrintedText(Lexer):  # type: ignore[misc]
    """Gives each row the class `go`, which site.css keeps on one line."""

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        lines = text.splitlines(keepends=True)
        in_columns = rows(lines)
        position = 0
        for index, line in enumerate(lines):
            yield position, Generic.Output if index in in_columns else Text, line
            position += len(line)
