"""Turning the rows of a CSV file or a sheet into records, without the rows that are not data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from shardlab import InputError
from shardlab.batch.notes import Corrected, Notify
from shardlab.batch.options import Options
from shardlab.batch.read import columns
from shardlab.batch.read.formats.table_header import NONE, NumberedRow, filled
from shardlab.batch.request import Record

MAX_REPORTED_LINES = 20
_ROW_INSIDE_CELL = re.compile(r"\n\d+[,;\t|]\S")
_RULE = re.compile(r"[-=_:*]{3,}|```\w*")
_UNDERLINE = re.compile(r":?[-=]{3,}:?")
_FENCE = "```"  # Markdown has one before and one after a table that is shown as code
_NUMBER = re.compile(r"[\d.,]+")
_LETTER = re.compile(r"[^\W\d_]")
_CONTINUED_SENTENCE = re.compile(r" [a-z]")
# What Qualtrics and SurveyMonkey write under the header.
IMPORT_ID = '{"ImportId":'
_OPEN_QUESTION = "Open-Ended Response"


def _column_names(header_cells: Sequence[Any]) -> list[str]:
    """A name for each column. A repeated name gets a number: `text`, `text (2)`."""
    names: list[str] = []
    taken = set()
    for cell in header_cells:
        plain_name = "" if cell is None else " ".join(str(cell).split())
        name = plain_name
        count = 1
        while name and name in taken:
            count += 1
            name = f"{plain_name} ({count})"
        names.append(name)
        taken.add(name)
    return names


class _Reader:
    """Makes the records of one table, and remembers the lines that the user should check."""

    def __init__(
        self,
        where: str,
        header: NumberedRow,
        options: Options,
        notify: Notify,
        is_sheet: bool,
        as_reader_2: bool,
    ) -> None:
        self.where = where
        self.options = options
        self.notify = notify
        self.is_sheet = is_sheet
        self.as_reader_2 = as_reader_2
        self.guesses = options.header_row is None
        self.is_fenced = False
        self.header_number, header_cells = header
        self.header_texts = filled(header_cells)
        self.lowered_header = {text.lower() for text in self.header_texts}
        self.names = _column_names(header_cells)
        named_positions = [position for position, name in enumerate(self.names, start=1) if name]
        self.named_width = max(named_positions, default=0)
        blank = None if is_sheet else ""
        self.blank_record: Record = {name: blank for name in self.names if name}
        self.skipped_lines: list[int] = []
        self.short_lines: list[int] = []
        self.split_lines: list[int] = []
        self.empty_lines: list[int] = []
        self.first_width: int | None = None  # of the first row of data
        self.overlong: tuple[int, int] | None = None  # a line that may have a stray separator
        self.widths_differ = False

    def _is_second_header_row(self, cells: Sequence[Any], next_cells: Sequence[Any]) -> bool:
        """Survey programs describe the columns in one or two more rows."""
        if any(text.startswith(IMPORT_ID) for text in filled([*cells, *next_cells])):
            return True
        texts = filled(cells)
        if _OPEN_QUESTION in texts and not filled(cells[:1]):
            return True
        if not self.names or texts == self.header_texts:
            return False
        pairs = zip(self.names, cells, strict=False)
        respelt = [
            name for name, cell in pairs if name != cell and columns.key(name) == columns.key(cell)
        ]
        return len(respelt) > 1 and "responseid" in map(columns.key, respelt)

    def _below_header(self, rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
        remaining = iter(rows)
        top: list[NumberedRow] = []
        for number, cells in remaining:
            if number > self.header_number:
                top = [(number, cells), *islice(remaining, 2)]
                break
            if number < self.header_number and filled(cells):
                _remember(number, self.skipped_lines)
                self.is_fenced |= filled(cells)[0].startswith(_FENCE)
        while (
            top
            and (self.guesses or self.as_reader_2)
            and self.names
            and self._is_second_header_row(top[0][1], top[1][1] if top[1:] else ())
        ):
            number, _ = top.pop(0)
            self.notify(
                Corrected(f"{self.where}: line {number} describes the columns, and is no row.")
            )
        return chain(top, remaining)

    def _is_a_row(self, cells: Sequence[Any]) -> bool:
        """A line with no separator is no row of a CSV file with several columns."""
        return self.is_sheet or len(cells) > 1 or len(self.names) <= 1

    def _is_layout(self, number: int, cells: Sequence[Any], texts: list[str]) -> bool:
        """Whether a filled row is a repeated header or a rule, and cannot well be data."""
        if self.as_reader_2:
            return texts == self.header_texts or all(map(_RULE.fullmatch, texts))
        if not self.guesses:
            return False
        if self.is_fenced and texts == [_FENCE]:
            return True
        has_one_column = len(self.header_texts) == 1 and (self.is_sheet or self.named_width == 1)
        if has_one_column and texts == self.header_texts:
            raise InputError(
                f"{self.where} has its header {texts[0]!r} again in line {number}. If that line is "
                f"data, add --header-row {self.header_number}. Otherwise, delete it."
            )
        if has_one_column:
            return False
        if number == self.header_number + 1 and all(map(_UNDERLINE.fullmatch, texts)):
            return len(texts) >= len(self.header_texts) > 1 or not self._is_a_row(cells)
        is_rule = not self._is_a_row(cells) and bool(_RULE.fullmatch(texts[0]))
        return is_rule or texts == self.header_texts

    def records(self, rows: Iterable[NumberedRow]) -> Iterator[Record | None]:
        """Blank rows count up to the last row that is filled, or that is written as ""."""
        blank_rows = 0
        empty_lines: list[int] = []
        for number, cells in self._below_header(rows):
            texts = filled(cells)
            is_explicit = not self.is_sheet and list(cells) == [""]
            if not texts and not is_explicit:
                if self._is_a_row(cells):
                    blank_rows += 1
                else:
                    _remember(number, empty_lines)
                continue
            if texts and self._is_layout(number, cells, texts):
                _remember(number, self.skipped_lines)
                continue
            yield from repeat(None, blank_rows)
            blank_rows = 0
            self.empty_lines = empty_lines.copy()
            if texts and self.guesses:
                self._refuse_second_header(number, texts)
            if texts and not self.is_sheet:
                self._check_quoting(number, cells, texts)
            yield self._record(cells) if texts else None
        if blank_rows and not self.is_sheet and len(self.names) > 1:
            self.notify(f"{self.where}: the {blank_rows:,} blank rows at its end are left out.")
        self._report()

    def _refuse_second_header(self, number: int, texts: list[str]) -> None:
        shared = self.lowered_header.intersection(map(str.lower, texts))
        if len(shared) < 2 or not columns.could_be_header(shared, self.options):
            return
        if any(map(_NUMBER.fullmatch, texts)) or 2 * len(shared) < len(texts):
            return  # data, of which some values equal the names of columns
        raise InputError(
            f"{self.where} has a header in line {self.header_number} and a different one in "
            f"line {number}. Give each table a file of its own, or the same columns in the same "
            f"order. If line {number} is data, add --header-row {self.header_number}."
        )

    def _too_many_cells(self, number: int, cells: int) -> InputError:
        return InputError(
            f"{self.where}, line {number}, has {cells} cells under a header of "
            f"{self.named_width}. Put double quotes around text that contains the separator."
        )

    def _check_width(self, number: int, cells: Sequence[str]) -> None:
        """A separator inside unquoted text moves the later cells, even if the last one is empty."""
        is_overlong = len(cells) > len(self.names)
        beyond = cells[self.named_width :]
        if filled(beyond) and (is_overlong or _CONTINUED_SENTENCE.match(beyond[0])):
            raise self._too_many_cells(number, len(cells))
        splits_a_sentence = any(map(_CONTINUED_SENTENCE.match, cells[1:]))
        if splits_a_sentence and is_overlong:
            raise self._too_many_cells(number, len(cells))
        if splits_a_sentence:
            _remember(number, self.split_lines)

        # Separators at the end of every row are harmless.
        self.first_width = self.first_width or len(cells)
        self.widths_differ = self.widths_differ or len(cells) != self.first_width
        if is_overlong and not self.overlong:
            texts = filled(cells)
            if any(map(_LETTER.search, texts[:-1])):
                self.overlong = number, len(cells)
        if self.overlong and self.widths_differ:
            raise self._too_many_cells(*self.overlong)
        if len(cells) < self.named_width:
            _remember(number, self.short_lines)

    def _check_quoting(self, number: int, cells: Sequence[Any], texts: list[str]) -> None:
        """Look for the signs of a missing or an extra quotation mark."""
        if texts[0].isdecimal() and any(map(_ROW_INSIDE_CELL.search, texts)):
            self.notify(
                f"{self.where}: a quoted cell holds lines that look like rows. "
                "Check for a stray quotation mark."
            )
        if self.names:
            self._check_width(number, cells)

    def _record(self, cells: Sequence[Any]) -> Record:
        record = self.blank_record.copy()
        for index, cell in enumerate(cells):
            if index < len(self.names) and self.names[index]:
                record[self.names[index]] = cell
            elif filled([cell]):
                record[f"column_{index + 1}"] = cell
        return record

    def _report(self) -> None:
        notes = {
            "passed over as a title, a rule or a repeated header: line {}.": self.skipped_lines,
            "passed over as an empty line, which is no row: line {}.": self.empty_lines,
            "line {} has fewer cells than the header. Is all text quoted?": self.short_lines,
            "line {} has a cell that seems to continue a sentence. Is all text quoted?": (
                self.split_lines
            ),
        }
        for note, lines in notes.items():
            if lines:
                self.notify(f"{self.where}: {note.format(', '.join(map(str, lines)))}")


def _remember(number: int, lines: list[int]) -> None:
    if len(lines) < MAX_REPORTED_LINES:
        lines.append(number)


def records(
    where: str,
    rows: Iterable[NumberedRow],
    header: NumberedRow | None,
    options: Options,
    notify: Notify,
    is_sheet: bool,
    as_reader_2: bool,
) -> Iterator[Record | None]:
    """With no header, the columns are column_1, column_2 and so on. None is a blank row.

    The rows of a sheet may have any length, while those of a CSV file must match the header.
    """
    reader = _Reader(where, header or NONE, options, notify, is_sheet, as_reader_2)
    return reader.records(rows)
