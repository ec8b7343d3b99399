"""Excel workbooks: the sheet, and its cells as plain values."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from shardlab import InputError
from shardlab.batch.notes import Corrected, Notify
from shardlab.batch.options import Options
from shardlab.batch.read import columns
from shardlab.batch.read.formats import damage, limits, table_rows, xlsx_cells, xlsx_size
from shardlab.batch.read.formats.table_header import (
    NONE,
    NumberedRow,
    check_single_column,
    filled,
    find,
    not_found,
    sample_size,
)
from shardlab.batch.request import Record
from shardlab.plumbing.suggestions import suggestion

_CALCULATION = re.compile(
    r"""=( .*[A-Za-z]\$?\d.*              # a cell's address
         | .*\w[(\[].*                    # a function, or a table's column
         | .*["&].*                       # texts
         | [\w.!]+([-+*/^][\w.!]+)*       # names
         | [-+*/^()%.\s]*\d[-+*/^()%.\s\d]*  # numbers
    )""",
    re.VERBOSE | re.DOTALL,
)


def _value_or_text(path: Path, cell: Any, formula_cell: Any, notify: Notify) -> Any:
    """pandas saves text that starts with = as a formula, whose value is then missing or 0."""
    if formula_cell.data_type != "f" or cell.data_type != "n" or cell.value:
        return cell
    formula = formula_cell.value
    if isinstance(formula, str) and not _CALCULATION.fullmatch(formula):
        notify(Corrected(f"{path.name}: cells that start with = but calculate nothing are text."))
        return formula_cell
    if cell.value is None:
        raise InputError(
            f"{path}, cell {formula_cell.coordinate}, is a formula that has never been "
            "calculated. Open the workbook in a spreadsheet program and save it. If that cell is "
            "text that starts with =, save the data as CSV or Parquet instead."
        )
    return cell


def _cells(
    path: Path, value_sheet: Any, formula_sheet: Any, width: int, notify: Notify
) -> Iterator[NumberedRow]:
    """The cells of one sheet, which is given twice: with its values and with its formulas."""
    # Some programs record a wrong size, and the rows past that size would be lost.
    value_sheet.reset_dimensions()
    formula_sheet.reset_dimensions()
    row_pairs = zip(value_sheet.iter_rows(), formula_sheet.iter_rows(), strict=True)
    for number, (cells, formula_cells) in enumerate(row_pairs, start=1):
        pairs = zip(cells[:width], formula_cells[:width], strict=True)
        yield number, [_value_or_text(path, cell, formula, notify) for cell, formula in pairs]


def _plain(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    for number, cells in rows:
        yield number, [xlsx_cells.plain_value(cell) for cell in cells]


def _shown(cell: Any, name: str, notify: Notify) -> Any:
    if not xlsx_cells.has_number_format(cell):
        return xlsx_cells.plain_value(cell)
    text = xlsx_cells.shown(cell.value, cell.number_format)
    if text is None:
        notify(
            f"Column {name!r} has the number format {cell.number_format}, but the prompts get the "
            "stored numbers. For the numbers as they are shown, save the sheet as CSV."
        )
    if text is None or text == str(cell.value):
        return cell.value
    notify(Corrected(f"The numbers in column {name!r} are read as the sheet shows them."))
    return text


def _prompt_columns(
    header_cells: Sequence[Any], options: Options, as_reader_2: bool
) -> dict[int, str]:
    """The index and the name of each column that may reach the model."""
    cells = header_cells or [f"column_{number + 1}" for number in range(limits.MAX_COLUMNS)]
    names = {index: str(cell) for index, cell in enumerate(cells) if cell is not None}
    wanted = columns.in_prompt(list(names.values()), options)
    if as_reader_2:
        wanted = [name for name in names.values() if columns.is_in_prompt(name, options)]
    return {index: name for index, name in names.items() if name in wanted}


def _as_shown(
    rows: Iterator[NumberedRow],
    sheet: Any,
    header_number: int,
    in_prompt: dict[int, str],
    notify: Notify,
) -> Iterator[NumberedRow]:
    """The prompt's columns get their number formats, and each row of a merged cell its value."""
    last_rows = {
        (column - 1, first): last
        for column, first, last in xlsx_cells.merged_downwards(sheet)
        if column - 1 in in_prompt and first > header_number
    }
    merged: dict[int, tuple[int, Any]] = {}  # for each column, the last row and the value
    for number, cells in rows:
        values = [xlsx_cells.plain_value(cell) for cell in cells]
        if number > header_number and filled(values):
            for index, name in in_prompt.items():
                last_row, value = merged.get(index, (0, None))
                if number <= last_row:
                    notify(Corrected(f"A merged cell in column {name!r} counts for all its rows."))
                    values += [None] * (index + 1 - len(values))
                    values[index] = value
                elif index < len(cells):
                    values[index] = _shown(cells[index], name, notify)
                    merged[index] = last_rows.get((index, number), 0), values[index]
        yield number, values


def _possible_sheets(path: Path, workbook: Any, wanted: str | None) -> list[str]:
    if not wanted:
        return [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    names = [sheet.title for sheet in workbook.worksheets]
    matching = [name for name in names if name.casefold() == wanted.casefold()]
    if not matching:
        hint = suggestion(wanted, names) or f" It has {columns.listed(names)}."
        raise InputError(f"{path} has no sheet {wanted!r}.{hint}")
    return matching


def _choose_sheet(path: Path, samples: dict[str, list[NumberedRow]], options: Options) -> str:
    """Prefer a sheet with a header, then one with any content, then the first one."""
    with_content = []
    for name, sample in samples.items():
        if any(filled(cells) for _, cells in sample):
            with_content.append(name)
    with_header = [name for name in with_content if find(samples[name], options)]
    fitting = with_header or with_content or list(samples)[:1]
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several sheets that could be meant: {columns.listed(fitting)}. "
            "Give --sheet."
        )
    return fitting[0]


def _sheet_and_header(
    path: Path, values: Any, width: int, options: Options, notify: Notify
) -> tuple[str, NumberedRow | None]:
    samples = {}
    for name in _possible_sheets(path, values, options.sheet):
        rows = _plain(_cells(path, values[name], values[name], width, notify))
        samples[name] = list(islice(rows, sample_size(options)))
    name = _choose_sheet(path, samples, options)

    header = None
    if options.header_row != 0:
        header = find(samples[name], options)
        if header is None:
            raise not_found(f"{path}, sheet {name},", samples[name], options)
        check_single_column(str(path), header, samples[name], options)
    if len(samples) > 1:
        notify(f"{path.name}: reading sheet {name!r}.")
    return name, header


def records(
    path: Path, options: Options, notify: Notify, as_reader_2: bool
) -> Iterator[Record | None]:
    with (
        damage.reported(path, "xlsx workbook", "Save it again as xlsx or CSV."),
        path.open("rb") as value_file,
        path.open("rb") as formula_file,
        warnings.catch_warnings(),
    ):
        # openpyxl warns about styles and extensions, which do not affect the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        width = xlsx_size.checked_width(path, value_file)
        values = openpyxl.load_workbook(value_file, read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(formula_file, read_only=True, data_only=False)
        name, header = _sheet_and_header(path, values, width, options, notify)
        header_number, header_cells = header or NONE
        in_prompt = _prompt_columns(header_cells, options, as_reader_2)
        cells = _cells(path, values[name], formulas[name], width, notify)
        rows = _as_shown(cells, values[name], header_number, in_prompt, notify)
        yield from table_rows.records(
            str(path), rows, header, options, notify, is_sheet=True, as_reader_2=as_reader_2
        )
