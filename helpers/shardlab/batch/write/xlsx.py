"""Writing the results as a workbook, a row at a time."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.rich_text import CellRichText
from openpyxl.xml.constants import XML_NS
from openpyxl.xml.functions import Element, SubElement

from shardlab.batch.read.formats import limits, typed_text
from shardlab.batch.write import strict_json
from shardlab.batch.write.output_columns import Columns, Result

SHEET_NAME = "answers"
# A workbook writes these as _xHHHH_: what XML cannot hold or would change, and the start of text
# that looks like such a code.
_NEEDS_A_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


class _OnlySpace(CellRichText):  # type: ignore[misc]
    """openpyxl does not mark text that is all space as one to keep, so a sheet would drop it."""

    def to_tree(self) -> Any:
        cell = Element("is")
        SubElement(cell, "t", {f"{{{XML_NS}}}space": "preserve"}).text = str(self)
        return cell


class LongCell(Exception):
    """Its text names a cell that has more characters than a sheet allows."""


def is_too_long(value: Any) -> bool:
    if isinstance(value, list | dict):
        value = strict_json.dumps(value)
    if not isinstance(value, str) or 2 * len(value) <= limits.SHEET_CELL_CHARACTERS:
        return False
    # A sheet counts an emoji as two characters.
    return len(value.encode("utf-16-le", "surrogatepass")) // 2 > limits.SHEET_CELL_CHARACTERS


def _exact_cell(sheet: Any, data_type: str, content: object) -> Any:
    """Through `value`, openpyxl would guess the type, cut a text, and round a number."""
    cell = WriteOnlyCell(sheet)
    cell.data_type = data_type
    cell._value = content
    return cell


def _cell(sheet: Any, value: Any) -> Any:
    if value is None or value == "" or value != value:  # NaN marks a missing value
        return None
    if isinstance(value, float):
        if math.isfinite(value):
            return _exact_cell(sheet, "n", repr(value))
        value = "Infinity" if value > 0 else "-Infinity"
    elif isinstance(value, list | dict):
        value = strict_json.dumps(value)
    elif isinstance(value, int) and abs(value) >= 10**typed_text.SHEET_DIGITS:
        value = str(value)
    if not isinstance(value, str):
        return value
    coded = _NEEDS_A_CODE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
    return _exact_cell(sheet, "s", _OnlySpace(coded) if coded.isspace() else coded)


def write(
    path: Path, columns: Columns, results: Iterable[Result], typed_columns: frozenset[str]
) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet(SHEET_NAME)
    header = columns.header
    typed = [index for index, name in enumerate(columns.of_input) if name in typed_columns]

    def append(number: int, values: list[Any]) -> None:
        for name, value in zip(header, values, strict=True):
            if is_too_long(value):
                raise LongCell(f"Row {number:,} of the column {name[:100]!r}")
        sheet.append([_cell(sheet, value) for value in values])

    try:
        append(1, header)
        for number, result in enumerate(results, start=2):
            values = columns.cells(result)
            for index in typed:
                if isinstance(values[index], str):
                    values[index] = typed_text.sheet_value(values[index])
            append(number, values)
    finally:
        sheet.close()
    workbook.save(path)
