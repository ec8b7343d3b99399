"""The cells of a sheet as plain values, and those that go into a prompt as the sheet shows them."""

import datetime
import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any
from xml.etree import ElementTree

from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from shardlab.batch.read.formats.typed_text import TypedText

# What a number format only says about colour, width or language: [Red], _) and * .
_LAYOUT = re.compile(r"\[(?!\$)[^\]]*\]|_.|\*.")
_TOO_LARGE = 1e15
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]")
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|(.)')
_DIGITS = re.compile(r"([#0,]*0|#[#,]*#|#)(?:\.(0+))?")


def plain_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return TypedText(value.date())
    if isinstance(value, datetime.date | datetime.time):
        return TypedText(value)
    if isinstance(value, datetime.timedelta):
        return str(value)
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        digits = len(cell.number_format)
        if digits > 1:  # a code such as 00123, which the sheet shows with its zeros
            return f"{value:0{digits}}"
    return value


def has_number_format(cell: Any) -> bool:
    """Whether the sheet shows this cell as something other than its `plain_value`."""
    if type(cell.value) not in (int, float) or cell.number_format in ("General", "@"):
        return False
    return not (isinstance(cell.value, int) and set(cell.number_format) == {"0"})


def shown(value: float, number_format: str) -> str | None:
    """A percentage, an amount, or a code such as 01234-5678. None for any other format."""
    sections = number_format.split(";")
    if (
        abs(value) >= _TOO_LARGE
        or "[<" in number_format
        or "[>" in number_format
        or (value <= 0 and len(sections) > 1)
    ):
        return None
    section = _LAYOUT.sub("", _CURRENCY.sub(r'"\1"', sections[0]))
    # The places for digits, with each other text as one mark between them.
    texts = []
    pattern = ""
    for quoted, escaped, character in _TOKEN.findall(section):
        if character and character in "#0,.":
            pattern += character
        elif character.isalpha() or (character and character in "?/@"):
            return None
        else:
            pattern += "_"
            texts.append(quoted or escaped or character)
            if character == "%":
                value *= 100

    number = _DIGITS.fullmatch(pattern.strip("_"))
    if number:
        decimals = len(number[2] or "")
        # A sheet keeps 15 digits, and rounds a half upwards.
        rounded = Decimal(f"{abs(value):.15g}").quantize(Decimal(10) ** -decimals, ROUND_HALF_UP)
        width = number[1].count("0") + (decimals + 1 if decimals else 0)
        grouping = "," if "," in number[1] else ""
        pattern = pattern.replace(number[0], f"{rounded:0{width}{grouping}f}")
    elif (
        set(pattern) == {"0", "_"} and value == int(value) and abs(value) < 10 ** pattern.count("0")
    ):
        digits = iter(f"{abs(int(value)):0{pattern.count('0')}}")
        pattern = re.sub("0", lambda _: next(digits), pattern)
    else:
        return None
    remaining = iter(texts)
    return ("-" if value < 0 else "") + re.sub("_", lambda _: next(remaining), pattern).strip()


def merged_downwards(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """The column, the first row and the last row of each cell that spans several rows."""
    with sheet._get_source() as source:  # a read-only sheet has no `merged_cells`
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, first_row, _, last_row = range_boundaries(element.attrib["ref"])
                if last_row > first_row:
                    yield column, first_row, last_row
            element.clear()
