"""Writing the answers beside the input's own columns."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from shardlab._basics import paths
from shardlab._basics.errors import InputError

from ._output_columns import Columns, Result
from ._request import Notify

_TABLE_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = ".parquet"
_SUFFIXES = (*_TABLE_SEPARATORS, _PARQUET, ".jsonl", ".ndjson")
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
            f"The output's name says what to write, so end {output} in .jsonl, .csv, .tsv or "
            ".parquet."
        )
    if not output.exists():
        return
    if not output.is_file():
        raise InputError(f"{output} is not an ordinary file. Choose another name for the output.")
    if paths.exists(source) and output.samefile(source):
        raise InputError(f"{output} is the input. Choose another name for the output.")


def is_table(output: Path) -> bool:
    return output.suffix.lower() in (*_TABLE_SEPARATORS, _PARQUET)


def _is_like_a_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    return f"'{value}" if _is_like_a_formula(value) else value


def _write_table(
    file: IO[str], separator: str, columns: Columns, results: Iterable[Result], notify: Notify
) -> None:
    table = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(map(_cell, columns.header))
    for _, record, answer in results:
        cells = [
            *map(record.get, columns.of_input),
            *map(columns.values(answer).get, columns.of_answer),
        ]
        if any(map(_is_like_a_formula, cells)):
            notify(
                "Cells that start like a formula have an apostrophe in front, so that a "
                "spreadsheet does not run them. JSONL and Parquet have the exact text."
            )
        table.writerow(map(_cell, cells))


def _write_jsonl(file: IO[str], columns: Columns, results: Iterable[Result]) -> None:
    for _, record, answer in results:
        row = {columns.renamed.get(name, name): value for name, value in record.items()}
        line = json.dumps(row | columns.values(answer), ensure_ascii=False)
        if not line.isascii():
            line = line.translate(_LINE_BREAK_ESCAPES)
        file.write(line + "\n")


def write(
    path: Path,
    suffix: str,
    columns: Columns,
    results: Callable[[], Iterator[Result]],
    parquet_input: IO[bytes] | None,
    notify: Notify,
) -> None:
    """Write the results to `path`, in the format that `suffix` names."""
    separator = _TABLE_SEPARATORS.get(suffix.lower())
    if suffix.lower() == _PARQUET:
        from . import _parquet  # pyarrow is slow to import

        _parquet.write(path, columns, results, parquet_input)
    else:
        # Without a byte order mark, Excel reads a table in the wrong encoding.
        encoding = "utf-8-sig" if separator else "utf-8"
        with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if separator:
                _write_table(file, separator, columns, results(), notify)
            else:
                _write_jsonl(file, columns, results())
    with path.open("ab") as written:
        os.fsync(written.fileno())
