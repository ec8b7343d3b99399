"""Parquet files, read and written a batch of rows at a time."""

import base64
import bisect
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardlab._basics.errors import InputError

from ._output_columns import Columns, Result
from ._request import Record

BATCH_ROWS = 2048
ROW_GROUP_BYTES = 32 * 2**20
_BUFFER_BYTES = 2**20  # without a buffer, a row group's whole column is read at once
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}
_JSON_TYPES = (str, int, float, type(None))
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, UnicodeError, TypeError)

Results = Callable[[], Iterator[Result]]  # each call starts a new pass


def _open(file: IO[bytes]) -> Any:
    return pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _batches(parquet: Any) -> Iterator[Any]:
    yield from parquet.iter_batches(BATCH_ROWS, use_threads=False)


def _as_text(value: object) -> str:
    """For the values that JSON has no type for."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _plain_values(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        # Python's own types have no nanoseconds.
        texts = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")
        return list(texts.to_pylist())
    values = column.to_pylist()
    if pa.types.is_nested(column.type) or not all(isinstance(v, _JSON_TYPES) for v in values):
        return list(json.loads(json.dumps(values, default=_as_text)))
    return list(values)


def records(path: Path, file: IO[bytes]) -> Iterator[Record]:
    try:
        parquet = _open(file)
        names = parquet.schema_arrow.names
        if len(set(names)) < len(names):
            raise InputError(f"{path} has two columns of the same name. Rename one.")
        for batch in _batches(parquet):
            for values in zip(*map(_plain_values, batch.columns), strict=True):
                yield dict(zip(names, values, strict=True))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({error}). Save or copy it again."
        ) from error


def _chunks(results: Iterator[Result]) -> Iterator[list[Result]]:
    return iter(lambda: list(islice(results, BATCH_ROWS)), [])


def _as_valid_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def _array(values: list[Any], kind: Any) -> Any:
    if kind == pa.string():
        values = [_as_valid_text(value) for value in values]
    return pa.array(values, kind)


def _widened(kind: Any, values: list[Any]) -> Any:
    """The type that holds these values too. Text can hold any value, as JSON."""
    if kind == pa.string():
        return kind
    try:
        schemas = [pa.schema({"a": kind}), pa.schema({"a": pa.array(values).type})]
        wider = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        pa.array(values, wider)
    except _CONVERSION_ERRORS:
        return pa.string()
    return wider


def _inferred_schema(names: list[str], results: Results) -> Any:
    """For an input that has no schema. The second pass tries the final types on the early rows."""
    kinds = dict.fromkeys(names, pa.null())
    for _ in range(2):
        if all(kind == pa.string() for kind in kinds.values()):
            break
        for chunk in _chunks(results()):
            for name, kind in kinds.items():
                kinds[name] = _widened(kind, [result.record.get(name) for result in chunk])
    # Parquet cannot store an object that has no fields.
    return pa.schema(
        {name: pa.string() if "struct<>" in str(kind) else kind for name, kind in kinds.items()}
    )


_Part = tuple[list[Any], list[Result]]  # the input's columns for some results


def _parts_from_records(schema: Any, results: Iterator[Result]) -> Iterator[_Part]:
    for chunk in _chunks(results):
        arrays = []
        for field in schema:
            arrays.append(_array([result.record.get(field.name) for result in chunk], field.type))
        yield arrays, chunk


def _parts_from_parquet(parquet: Any, results: Iterator[Result]) -> Iterator[_Part]:
    """The input's own arrays, so that each type and value stays exactly as it is."""
    batches = _batches(parquet)
    batch = next(batches)
    start = 0
    for chunk in _chunks(results):
        while chunk:
            count = bisect.bisect_left(chunk, start + len(batch), key=lambda one: one.position)
            if count:
                rows = [batch.slice(one.position - start, 1) for one in chunk[:count]]
                yield pa.concat_batches(rows).columns, chunk[:count]
                chunk = chunk[count:]
            else:
                start += len(batch)
                batch = next(batches)


def write(path: Path, columns: Columns, results: Results, source: IO[bytes] | None) -> None:
    """`source` is the input, if that is a Parquet file too."""
    if source:
        parquet = _open(source)
        of_input = parquet.schema_arrow
        parts = _parts_from_parquet(parquet, results())
    else:
        of_input = _inferred_schema(columns.of_input, results)
        parts = _parts_from_records(of_input, results())
    of_answer = {name: _ARROW_TYPES[kind] for name, kind in columns.of_answer.items()}
    fields = [field.with_name(columns.renamed.get(field.name, field.name)) for field in of_input]
    # The metadata is pandas' own description of the input's columns and its index, by name.
    metadata = None if columns.renamed else of_input.metadata
    schema = pa.schema([*fields, *of_answer.items()], metadata)

    with pq.ParquetWriter(path, schema) as writer:
        group = []
        group_bytes = 0
        for arrays, chunk in parts:
            answers = [columns.values(result.answer) for result in chunk]
            for name, kind in of_answer.items():
                arrays.append(_array([answer.get(name) for answer in answers], kind))
            group.append(pa.record_batch(arrays, schema=schema))
            group_bytes += group[-1].nbytes
            if group_bytes > ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group = []
                group_bytes = 0
        writer.write_table(pa.Table.from_batches(group, schema))
