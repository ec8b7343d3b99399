"""The size of a workbook, checked before openpyxl spends time and memory on each of its cells."""

import string
import zipfile
from pathlib import Path
from typing import IO
from xml.parsers import expat

from openpyxl.utils.cell import column_index_from_string

from shardlab import InputError
from shardlab.batch.read.formats import limits

MAX_UNPACKED_BYTES = 2**30
_CONTENT_TAGS = ("v", "is", "f")  # a value, a text and a formula


class _Sheet:
    """Follows the tags of one sheet. A row or a cell with no address comes after the last one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.row = 0
        self.column = 0
        self.cells_in_row = 0
        self.width = 0

    def on_tag(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if tag == "row":
            self._on_row(attributes.get("r"))
        elif tag == "c":
            letters = attributes.get("r", "").rstrip(string.digits)
            self.column = column_index_from_string(letters) if letters else self.column + 1
            self.cells_in_row += 1
        elif tag in _CONTENT_TAGS:
            self.width = max(self.width, self.column)
        elif tag == "extLst":  # it follows the cells, and has formulas of its own
            self.column = 0
        if self.width > limits.MAX_COLUMNS or self.cells_in_row > limits.SHEET_COLUMNS:
            raise limits.too_wide(f"A sheet of {self.path}")

    def _on_row(self, address: str | None) -> None:
        self.row = int(float(address)) if address else self.row + 1
        self.column = 0
        self.cells_in_row = 0
        if self.row > limits.SHEET_ROWS:
            raise InputError(
                f"{self.path} has a row {self.row:,}, but a sheet ends at row "
                f"{limits.SHEET_ROWS:,}. Save the data as CSV or Parquet."
            )


def checked_width(path: Path, file: IO[bytes]) -> int:
    """The number of the last column that has any content, in any sheet."""
    archive = zipfile.ZipFile(file)
    if sum(item.file_size for item in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to over 1 GiB. Save the sheet as CSV, which may have any size."
        )
    widths = []
    for name in archive.namelist():
        if "sheet" in name.lower() and name.endswith(".xml"):
            sheet = _Sheet(path)
            parser = expat.ParserCreate()
            parser.StartElementHandler = sheet.on_tag
            with archive.open(name) as source:
                parser.ParseFile(source)
            widths.append(sheet.width)
    return max(widths, default=0) or limits.MAX_COLUMNS
