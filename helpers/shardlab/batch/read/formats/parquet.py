"""Reading a Parquet file, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardlab import InputError
from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.read import columns
from shardlab.batch.read.formats import damage, limits, parquet_values
from shardlab.batch.read.formats.pandas_metadata import Description
from shardlab.batch.request import Record

# A file does not say how large its rows are: a long text that is repeated is stored only once.
FEW_ROWS = 32
# Each batch gets a copy of a dictionary, so small ones would be slow.
ROWS_WITH_DICTIONARY = 2048
BYTES_WITH_DICTIONARY = 8 * 2**20
_BUFFER_BYTES = 2**16  # without a buffer, a row group's whole column is read at once


class Table:
    """The file's columns, and after them a pandas index that the file only describes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        self.stored_schema = self._file.schema_arrow
        if len(self.stored_schema) > limits.MAX_COLUMNS:
            raise limits.too_wide("The Parquet file")
        self.pandas = Description(self.stored_schema, self._file.metadata.num_rows)
        self.fields = [
            *self.stored_schema,
            *(pa.field(name, pa.int64()) for name in self.pandas.ranges),
        ]
        self._has_dictionary = any(map(parquet_values.has_dictionary, self.stored_schema.types))

    def _batch_rows(self, group: int) -> int:
        if not self._has_dictionary:
            return FEW_ROWS
        size = self._file.metadata.row_group(group)
        fitting: int = BYTES_WITH_DICTIONARY * size.num_rows // max(size.total_byte_size, 1)
        return min(max(fitting, FEW_ROWS), ROWS_WITH_DICTIONARY)

    def batches(self) -> Iterator[tuple[int, Any]]:
        """Each batch, with the number of its row group."""
        start = 0
        for group in range(self._file.num_row_groups):
            rows = self._batch_rows(group)
            for batch in self._file.iter_batches(rows, [group], use_threads=False):
                end = start + len(batch)
                for name, values in self.pandas.ranges.items():
                    batch = batch.append_column(name, pa.array(values[start:end], pa.int64()))
                yield group, batch
                start = end

    def pieces(self) -> Iterator[Any]:
        """Batches that are small even when their dictionaries are written out."""
        for _, batch in self.batches():
            for start in range(0, len(batch), FEW_ROWS):
                yield batch.slice(start, FEW_ROWS)


def _first_rows_without_text(table: Table) -> dict[str, int]:
    """For each column that has bytes which are not text, the first such row, counted from 1."""
    unknown = [field.name for field in table.fields if parquet_values.has_bytes(field.type)]
    found = {}
    start = 1
    for piece in table.pieces():
        if not unknown:
            break
        for name in unknown:
            are_text = list(map(parquet_values.is_text, piece.column(name).to_pylist()))
            if not all(are_text):
                found[name] = start + are_text.index(False)
        unknown = [name for name in unknown if name not in found]
        start += len(piece)
    return found


def _binary_columns(path: Path, table: Table, options: Options, notify: Notify) -> set[str]:
    rows = _first_rows_without_text(table)
    in_prompt = columns.in_prompt([field.name for field in table.fields], options)
    for name, row in rows.items():
        problem = f"{path}, row {row}, has bytes in the column {name!r} that are not UTF-8 text."
        if name in in_prompt:
            raise InputError(
                f"{problem} Save that column as text, or name another one with --column or "
                "--template."
            )
        notify(f"{problem} Only a Parquet output keeps them. In others, that column is base64.")
    return set(rows)


def records(
    path: Path, file: IO[bytes], options: Options, notify: Notify, as_reader_2: bool
) -> Iterator[Record]:
    with damage.reported(path, "Parquet file", "Save or copy it again."):
        table = Table(file)
        fields = table.stored_schema if as_reader_2 else table.fields
        names = [field.name for field in fields]
        if len(set(names)) < len(names):
            raise InputError(f"{path} has two columns of the same name. Rename one.")
        binary = set(names) if as_reader_2 else _binary_columns(path, table, options, notify)
        converters = [
            parquet_values.Converter(field.type, field.name not in binary, not as_reader_2)
            for field in fields
        ]
        for piece in table.pieces():
            columns = [convert(piece.column(index)) for index, convert in enumerate(converters)]
            for values in zip(*columns, strict=True):
                yield dict(zip(names, values, strict=True))
