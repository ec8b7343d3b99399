"""Writing the answers beside the input's own columns."""

import csv
import json
import os
import re
import shlex
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import Any

from shardlab import InputError
from shardlab.batch.notes import Notify
from shardlab.batch.progress.folder import Progress
from shardlab.batch.read.formats import limits
from shardlab.batch.read.input_file import Input
from shardlab.batch.write import strict_json
from shardlab.batch.write.output_columns import Columns, Result, Results
from shardlab.plumbing import paths

_TABLE_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = ".parquet"
_XLSX = ".xlsx"
_TABLE_SUFFIXES = (*_TABLE_SEPARATORS, _PARQUET, _XLSX)
_SUFFIXES = (*_TABLE_SUFFIXES, ".jsonl", ".ndjson")
_FORMULA = re.compile(r"[\s\x00-\x1f]*[-+=@－＋＝＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
# JSON allows these characters in a string, but some readers split lines at them.
_LINE_BREAK_ESCAPES = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def check(output: Path, source: Path) -> None:
    # Missing folders are made, but an unexpanded ~name is a mistake, and not a folder to make.
    top_folder = output.parts[0] if len(output.parts) > 1 else ""
    if top_folder.startswith("~") and not paths.exists(top_folder):
        raise InputError(
            f"Cannot write {output}: {top_folder} is not a known home folder. Check the path."
        )
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"The output's name says what to write, so end {output} in .jsonl, .csv, .tsv, "
            ".xlsx or .parquet."
        )
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"{output} is not an ordinary file. Choose another name for the output.")
    if paths.exists(source) and output.samefile(source):
        raise InputError(f"{output} is the input. Choose another name for the output.")


def _does_not_fit(output: Path, problem: str) -> InputError:
    """The answers so far are in a folder that is named after the output, so they must move too."""
    stems = chain([output.stem], (f"{output.stem}-{number}" for number in count(2)))
    others = (Progress(output.with_name(f"{stem}.csv")) for stem in stems)
    other = next(one for one in others if not one.output.exists() and not one.folder.exists())
    way_out = f"Use {other.output} as the output. A CSV file has no such limit."
    folder = Progress(output).folder
    if folder.exists():
        move = shlex.join(["mv", "--", str(folder), str(other.folder)])
        way_out += f" To keep the answers so far, first run: {move}"
    return InputError(f"Cannot write {output}. {problem} {way_out}")


def _long_cell(output: Path, which: object) -> InputError:
    most = limits.SHEET_CELL_CHARACTERS
    return _does_not_fit(output, f"{which} has over the {most:,} characters that a cell holds.")


def check_rows(output: Path, rows: int) -> None:
    """`rows` counts those of the output: each sample and each blank row, but not the header."""
    most = limits.SHEET_ROWS - 1
    if output.suffix.lower() == _XLSX and rows > most:
        raise _does_not_fit(output, f"A sheet holds only {most:,} rows below its header.")


def check_cells(output: Path, lines: Iterable[bytes]) -> None:
    """`lines` are the input's rows that the output will have, as JSON."""
    if output.suffix.lower() != _XLSX:
        return
    from shardlab.batch.write import xlsx  # openpyxl is slow to import

    for line in lines:
        if len(line) > limits.SHEET_CELL_CHARACTERS:
            for name, value in json.loads(line).items():
                if xlsx.is_too_long(value):
                    raise _long_cell(output, f"A text in the input's column {name!r}")


def is_table(output: Path) -> bool:
    return output.suffix.lower() in _TABLE_SUFFIXES


def _write_table(path: Path, separator: str, columns: Columns, results: Iterable[Result]) -> int:
    apostrophes = 0

    def cell(value: Any) -> Any:
        nonlocal apostrophes
        if isinstance(value, list | dict | bool):
            return strict_json.dumps(value)
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
            apostrophes += 1
            return f"'{value}"
        return value if value == value else None  # NaN marks a missing value

    # Without a byte order mark, Excel reads a table in the wrong encoding.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        for values in chain([columns.header], map(columns.cells, results)):
            table.writerow(map(cell, values))
    return apostrophes


def _write_jsonl(path: Path, columns: Columns, results: Iterable[Result]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for _, record, answer in results:
            row = {columns.renamed.get(name, name): value for name, value in record.items()}
            line = strict_json.dumps(row | columns.values(answer))
            if not line.isascii():
                line = line.translate(_LINE_BREAK_ESCAPES)
            file.write(line + "\n")


def _write_xlsx(
    path: Path, output: Path, columns: Columns, results: Iterable[Result], source: Input
) -> None:
    from shardlab.batch.write import xlsx  # openpyxl is slow to import

    try:
        xlsx.write(path, columns, results, source.typed_columns)
    except xlsx.LongCell as error:
        raise _long_cell(output, error) from None


def write(
    path: Path, output: Path, columns: Columns, results: Results, source: Input, notify: Notify
) -> int:
    """Write to `path` what is to become `output`. Returns how many cells got an apostrophe."""
    columns = columns.with_fields_of(results, notify)
    for old_name, new_name in columns.renamed.items():
        notify(f"The input's column {old_name!r} is named {new_name!r} in the output.")
    suffix = output.suffix.lower()
    apostrophes = 0
    if suffix == _PARQUET:
        from shardlab.batch.write import parquet  # pyarrow is slow to import

        parquet.write(path, columns, results, source.parquet)
    elif suffix == _XLSX:
        _write_xlsx(path, output, columns, results(), source)
    elif suffix in _TABLE_SEPARATORS:
        apostrophes = _write_table(path, _TABLE_SEPARATORS[suffix], columns, results())
    else:
        _write_jsonl(path, columns, results())
    with path.open("ab") as written:
        os.fsync(written.fileno())
    return apostrophes
