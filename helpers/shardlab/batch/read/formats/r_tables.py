"""R's write.table, which starts each row with a name for which the header has no cell."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from shardlab.batch.read.formats import limits
from shardlab.batch.read.formats.table_header import SAMPLE_ROWS, NumberedRow
from shardlab.batch.read.formats.text_file import Text

ROW_NAME = "row_name"
_SEPARATORS = "\t,; "


def _rows(text: Text, separator: str) -> Iterator[NumberedRow]:
    # R writes a quotation mark in a cell as \", and leaves other backslashes as they are.
    escaped_quote = re.compile(rf'\\"(?!{separator}"|$)')
    reader = csv.reader(
        (escaped_quote.sub('""', line) for line in text.lines()), delimiter=separator
    )
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _has_row_names(text: Text, separator: str) -> bool:
    top = list(islice(text.lines(), 2))
    is_quoted = all(line.startswith('"') for line in top)
    if len(top) < 2 or not (is_quoted or separator == "\t"):
        return False
    try:
        rows = islice(_rows(text, separator), SAMPLE_ROWS)
        _, header = next(rows)
        if len(header) > limits.MAX_COLUMNS:
            return False
        data = []
        for cells in (cells for _, cells in rows if cells):
            if len(cells) != len(header) + 1:
                return False
            data.append(cells)
    except csv.Error:
        return False
    if not is_quoted and not all(cells[0].isdecimal() for cells in data):
        return False
    return len({cells[0] for cells in data}) == len(data) and any(cells[-1] for cells in data)


def rows(text: Text) -> Iterator[NumberedRow] | None:
    """The rows with a whole header, or None for any other file."""
    separator = next((one for one in _SEPARATORS if _has_row_names(text, one)), None)
    if separator is None:
        return None
    numbered = _rows(text, separator)
    return ((line, [ROW_NAME, *cells] if line == 1 else cells) for line, cells in numbered)
