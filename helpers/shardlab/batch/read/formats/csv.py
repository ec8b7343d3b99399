"""CSV and TSV files: the separator and the quoting."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from shardlab import InputError
from shardlab.batch.notes import Corrected, Notify
from shardlab.batch.options import Options
from shardlab.batch.read import columns
from shardlab.batch.read.formats import limits, r_tables, table_header, table_rows
from shardlab.batch.read.formats.table_header import NumberedRow, filled
from shardlab.batch.read.formats.text_file import LONGEST_ROW, Text
from shardlab.batch.request import Record

SEPARATORS = (",", ";", "\t", "|")
ONE_COLUMN = "\ufffe"  # No text has this separator, so each line is one cell, commas included.
# The share of rows that must have the same number of cells for a separator to be believed.
MIN_EVENNESS_WITH_HEADER = 0.5
MIN_EVENNESS_WITHOUT_HEADER = 0.9

_SEPARATOR_BY_NAME = {"tab": "\t", "\\t": "\t", "none": ONE_COLUMN}
# Excel declares the separator in a first line such as `sep=;`.
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)', re.IGNORECASE)
_WORD = re.compile(r"\w")
_DECLARATION_ROW = re.compile(r"sep=.?", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    skips_spaces: bool = False  # after each separator
    has_quoting: bool = True


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    header: NumberedRow


def _rows(text: Text, dialect: Dialect, strict: bool = True) -> Iterator[NumberedRow]:
    csv.field_size_limit(max(LONGEST_ROW, csv.field_size_limit()))
    reader = csv.reader(
        text.lines(),
        delimiter=dialect.separator,
        skipinitialspace=dialect.skips_spaces,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quoting else csv.QUOTE_NONE,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if line > 1 or not _DECLARATION_ROW.fullmatch("".join(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f'{text.path}, line {line}: a cell that opens with " is not closed where it should '
                f'be ({error}). Close it, and write a quotation mark inside a cell as "".'
            ) from error


def _is_too_wide(cells: Sequence[str]) -> bool:
    return len(cells) - cells.count("") > limits.MAX_COLUMNS


def _narrowed(cells: Sequence[str]) -> Sequence[str]:
    """Only as many cells as show that a row is too wide. The separator may be the wrong one."""
    if _is_too_wide(cells):
        return list(islice(filter(None, cells), limits.MAX_COLUMNS + 1))
    return cells


def _sample(text: Text, dialect: Dialect, options: Options) -> list[NumberedRow]:
    if options.quoting == "off":
        dialect = replace(dialect, has_quoting=False)
    rows = islice(_rows(text, dialect, strict=False), table_header.sample_size(options))
    return [(number, _narrowed(cells)) for number, cells in rows]


def _evenness(rows: Iterable[NumberedRow], width: int) -> float:
    """The share of the rows that have `width` cells. Blank rows do not count."""
    widths = [len(cells) for _, cells in rows if filled(cells)]
    if not widths:
        return 1
    return widths.count(width) / len(widths)


def _possible_separators(text: Text, options: Options) -> list[str]:
    if options.separator:
        separator = _SEPARATOR_BY_NAME.get(options.separator.lower(), options.separator)
        if len(separator) > 1 or separator in '"\r\n':
            raise InputError(
                f"--separator {options.separator} is not usable. Give one character, tab or none."
            )
        return [separator]
    declared = _DECLARED_SEPARATOR.match(next(text.lines(), ""))
    if declared:
        return [declared[1]]
    return list(SEPARATORS)


def _splits_evenly(sample: list[NumberedRow]) -> bool:
    width = next((len(cells) for _, cells in sample if filled(cells)), 0)
    return width > 1 and _evenness(sample, width) > MIN_EVENNESS_WITHOUT_HEADER


def _dialect_without_header(text: Text, options: Options) -> Dialect:
    fitting = []
    for separator in _possible_separators(text, options):
        if options.separator or _splits_evenly(_sample(text, Dialect(separator), options)):
            fitting.append(separator)
    if not fitting:
        return Dialect(ONE_COLUMN)
    if len(fitting) > 1:
        separators = " and by ".join(map(repr, fitting))
        raise InputError(f"{text.path} splits evenly by {separators}. Give --separator.")
    return Dialect(fitting[0])


def _score(header: NumberedRow, sample: list[NumberedRow]) -> tuple[bool, int, int, float]:
    """Rank a header: a believable table is best, then the earliest, widest and most even one."""
    header_number, header_cells = header
    width = len(header_cells)
    rows_below = [(number, cells) for number, cells in sample if number > header_number]
    evenness = _evenness(rows_below, width)
    is_believable = width > 1 and (evenness >= MIN_EVENNESS_WITH_HEADER or header_number == 1)
    return is_believable, -header_number, width, evenness


def find_table(text: Text, options: Options) -> Table | None:
    """Find the separator with which a header appears and the rows below match that header."""
    headers = {}
    scores = {}
    for separator in _possible_separators(text, options):
        sample = _sample(text, Dialect(separator), options)
        header = table_header.find(sample, options)
        if header:
            headers[separator] = header
            scores[separator] = _score(header, sample)
    if not headers:
        return None

    best = max(scores, key=lambda separator: scores[separator])
    header_number, header_cells = headers[best]
    if len(header_cells) == 1:
        return Table(Dialect(ONE_COLUMN), headers[best])
    has_spaces = all(cell.startswith(" ") for cell in header_cells[1:] if cell)
    dialect = Dialect(best, skips_spaces=has_spaces)
    cells_by_number = dict(_sample(text, dialect, options))
    return Table(dialect, (header_number, cells_by_number[header_number]))


def _reads_without_quoting(text: Text, dialect: Dialect, header: NumberedRow | None) -> bool:
    """Whether each row is then as wide as the first. In one column, its quotes must be in pairs."""
    header_number, header_cells = header or table_header.NONE
    width = len(header_cells)
    for number, cells in _rows(text, replace(dialect, has_quoting=False)):
        if number <= header_number or not filled(cells):
            continue
        width = width or len(cells)
        if len(cells) != width or (width == 1 and cells[0].count('"') % 2 == 1):
            return False
    return True


def _swallowed_rows(cells: Sequence[str], separator: str) -> int:
    """How many lines that look like whole rows are hidden in this row's quoted cells."""
    if not any("\n" in cell for cell in cells):
        return 0
    lines = [line.split(separator) for line in separator.join(cells).split("\n")]
    for line in lines:
        if len(line) != len(cells) or sum(bool(_WORD.search(cell)) for cell in line) < 2:
            return 0
    return len(lines) - 1


def _first_swallowing_line(text: Text, dialect: Dialect) -> int | None:
    """Two stray quotation marks make one cell of all the rows between them."""
    first = None
    for number, cells in _rows(text, dialect):
        hidden_separators = _swallowed_rows(cells, dialect.separator) * (len(cells) - 1)
        # A real cell of two lines may well have one comma, but rarely a tab.
        if not first and hidden_separators >= (1 if dialect.separator == "\t" else 2):
            first = number
    return first


def _with_quoting_checked(
    text: Text, dialect: Dialect, header: NumberedRow | None, notify: Notify
) -> Dialect:
    """TSV files and single columns often have no quoting, so that " is an ordinary character."""
    without_quoting = replace(dialect, has_quoting=False)
    often_has_none = dialect.separator in ("\t", ONE_COLUMN)
    try:
        line = _first_swallowing_line(text, dialect)
    except InputError as error:
        reads_without = _reads_without_quoting(text, dialect, header)
        if reads_without and often_has_none:
            return without_quoting
        if reads_without or dialect.separator == ONE_COLUMN:
            raise InputError(
                f'{error} If " is only text in this file, add --quoting off.'
            ) from error
        raise
    if line is None or not _reads_without_quoting(text, dialect, header):
        return dialect
    doubt = f'{text.path}, line {line}, has a " that would join several rows into one cell.'
    if not often_has_none:
        raise InputError(f"{doubt} If it should, add --quoting on; otherwise, --quoting off.")
    notify(Corrected(f"{doubt} It is read as text. For the other reading, add --quoting on."))
    return without_quoting


def _table_and_header(text: Text, options: Options) -> tuple[Dialect, NumberedRow | None]:
    where = str(text.path)
    table = None if options.header_row == 0 else find_table(text, options)
    if table is None:
        dialect = _dialect_without_header(text, options)
        sample = _sample(text, dialect, options)
        if any(_is_too_wide(cells) for _, cells in sample):
            raise limits.too_wide(where)
        if options.header_row == 0:
            return dialect, None
        raise table_header.not_found(where, sample, options)
    header_number, header_cells = table.header
    if _is_too_wide(header_cells):
        raise limits.too_wide(where)
    is_doubtful = table.dialect.skips_spaces and not (options.header_row or options.separator)
    has_phrase = any(len(cell.split()) > 2 for cell in header_cells)
    may_be_a_sentence = is_doubtful and table_header.may_be_a_sentence(header_cells, options)
    sample = _sample(text, table.dialect, options)
    above = (cells for number, cells in sample if number < header_number)
    if may_be_a_sentence and any(columns.could_be_header(cells, options) for cells in above):
        raise InputError(
            f"{where}, line {header_number}, may be a header or a sentence. If it is the header, "
            f"add --header-row {header_number}. If the header is the first line, add "
            "--header-row 1. If each line is a prompt, add --format lines."
        )
    if may_be_a_sentence and has_phrase:
        raise InputError(
            f"{where} begins with a line that may be a header or a sentence. Name the prompts' "
            "column with --column; or if each line is a prompt, add --format lines."
        )
    table_header.check_single_column(where, table.header, sample, options)
    return table.dialect, table.header


def records(
    text: Text, options: Options, notify: Notify, as_reader_2: bool
) -> Iterator[Record | None]:
    where = str(text.path)
    is_open = options.header_row in (None, 1) and options.quoting != "off"
    rows = r_tables.rows(text) if is_open else None
    if rows:
        notify(Corrected(f"{where}: R's row names are read as the column {r_tables.ROW_NAME!r}."))
        return table_rows.records(
            where, rows, next(rows), options, notify, is_sheet=False, as_reader_2=as_reader_2
        )

    dialect, header = _table_and_header(text, options)
    if options.quoting:
        dialect = replace(dialect, has_quoting=options.quoting == "on")
    else:
        dialect = _with_quoting_checked(text, dialect, header, notify)
    return table_rows.records(
        where,
        _rows(text, dialect),
        header,
        options,
        notify,
        is_sheet=False,
        as_reader_2=as_reader_2,
    )
