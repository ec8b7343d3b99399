"""Writing the results as Parquet, a batch of rows at a time."""

import bisect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardlab.batch.read.formats import pandas_metadata
from shardlab.batch.read.formats.parquet import Table
from shardlab.batch.request import Record
from shardlab.batch.write import strict_json
from shardlab.batch.write.output_columns import Columns, Result, Results

CHUNK_ROWS = 2048
CHUNK_CHARACTERS = 4 * 2**20
ROW_GROUP_BYTES = 32 * 2**20
_ARRAY_OVERHEAD_BYTES = 512
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_CONVERSION_ERRORS = (
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
    OverflowError,
    UnicodeError,
    TypeError,
)
# Spark would see only the columns that it has listed under this key.
_SPARK_COLUMNS = b"org.apache.spark.sql.parquet.row.metadata"


class _Part(NamedTuple):
    """Some results, with the input's columns for them."""

    arrays: list[Any]
    results: list[Result]
    input_group: int = 0  # the number of their row group in a Parquet input


def _chunks(results: Iterable[Result]) -> Iterator[list[Result]]:
    chunk = []
    characters = 0
    for result in results:
        chunk.append(result)
        characters += len(repr(result))
        if len(chunk) == CHUNK_ROWS or characters > CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk


def _as_valid_text(value: Any) -> str | None:
    if value is None or value != value:  # NaN marks a missing value
        return None
    text = value if isinstance(value, str) else strict_json.dumps(value)
    return text.encode(errors="backslashreplace").decode()


def _array(values: list[Any], kind: Any) -> Any:
    if kind == pa.string():
        values = [_as_valid_text(value) for value in values]
    return pa.array(values, kind)


def _widened(kind: Any, values: list[Any]) -> Any:
    """The type that holds these values too. Text can hold any value, as JSON."""
    if kind == pa.string() or {bool, float} <= set(map(type, values)):  # Arrow makes true 1.0
        return pa.string()
    try:
        schemas = [pa.schema({"a": kind}), pa.schema({"a": pa.array(values).type})]
        wider = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        pa.array(values, wider)
    except _CONVERSION_ERRORS:
        return pa.string()
    return wider


def _inferred(
    first_kinds: dict[str, Any], results: Results, row_of: Callable[[Result], Record]
) -> dict[str, Any]:
    """The types of these columns. The second pass tries the final ones on the early rows."""
    kinds = dict(first_kinds)
    for _ in range(2):
        if all(kind == pa.string() for kind in kinds.values()):
            break
        for chunk in _chunks(results()):
            rows = list(map(row_of, chunk))
            for name, kind in kinds.items():
                kinds[name] = _widened(kind, [row.get(name) for row in rows])
    # Parquet cannot store an object that has no fields.
    return {name: pa.string() if "struct<>" in str(kind) else kind for name, kind in kinds.items()}


def _answer_types(columns: Columns, results: Results) -> dict[str, Any]:
    kinds = {name: _ARROW_TYPES.get(kind, pa.null()) for name, kind in columns.of_answer.items()}
    of_fields = {name: kinds[name] for name in columns.of_fields.values()}
    return kinds | _inferred(of_fields, results, lambda result: columns.values(result.answer))


def _parts_from_records(fields: list[Any], results: Iterator[Result]) -> Iterator[_Part]:
    for chunk in _chunks(results):
        arrays = []
        for field in fields:
            arrays.append(_array([result.record.get(field.name) for result in chunk], field.type))
        yield _Part(arrays, chunk)


def _parts_from_parquet(table: Table, results: Iterator[Result]) -> Iterator[_Part]:
    """The input's own arrays, so that each type and value stays exactly as it is."""
    batches = table.batches()
    group, batch = next(batches)
    start = 0
    for chunk in _chunks(results):
        while chunk:
            count = bisect.bisect_left(chunk, start + len(batch), key=lambda one: one.position)
            if count:
                rows = [batch.slice(one.position - start, 1) for one in chunk[:count]]
                yield _Part(pa.concat_batches(rows).columns, chunk[:count], group)
                chunk = chunk[count:]
            else:
                start += len(batch)
                group, batch = next(batches)


def _with_room_for_all_categories(table: Table) -> list[Any]:
    """The input's fields. Its row groups may together have more categories than the type counts."""
    fields = list(table.fields)
    categories: dict[int, set[Any]] = {
        index: set()
        for index, field in enumerate(fields)
        if pa.types.is_dictionary(field.type) and field.type.index_type.bit_width < 32
    }
    for _, batch in table.batches():
        if not categories:
            break
        for index, seen in list(categories.items()):
            seen.update(batch.column(index).dictionary.to_pylist())
            kind = fields[index].type
            if len(seen) >= 2 ** (kind.index_type.bit_width - 1):
                wider = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
                fields[index] = fields[index].with_type(wider)
                del categories[index]
    return fields


def _column_for_positions(table: Table, columns: Columns, results: Results) -> str | None:
    """pandas would count the rows of a pilot, or of samples, from 0 again, and so match others."""
    if not table.pandas.has_default_index:
        return None
    if all(result.position == place for place, result in enumerate(results())):
        return None
    return pandas_metadata.free_name(None, 0, columns.header)


def _metadata(table: Table, columns: Columns, positions: str | None) -> dict[bytes, bytes]:
    """Other programs' metadata is kept only if the columns keep their names."""
    of_input = {} if columns.renamed else dict(table.stored_schema.metadata or {})
    for key in (_SPARK_COLUMNS, pandas_metadata.KEY):
        of_input.pop(key, None)
    return of_input | table.pandas.for_output(columns.renamed, positions)


def _row_groups(batches: Iterable[tuple[int, Any]]) -> Iterator[Any]:
    """They end where those of the input do, since each of these has its own dictionaries."""
    held: list[Any] = []
    held_bytes = 0
    held_group = 0
    for input_group, batch in batches:
        if held and (input_group != held_group or held_bytes > ROW_GROUP_BYTES):
            yield pa.Table.from_batches(held)
            held = []
            held_bytes = 0
        held.append(batch)
        held_bytes += batch.get_total_buffer_size() + _ARRAY_OVERHEAD_BYTES * batch.num_columns
        held_group = input_group
    if held:
        yield pa.Table.from_batches(held)


def write(path: Path, columns: Columns, results: Results, source: IO[bytes] | None) -> None:
    """`source` is the input, if that is a Parquet file too."""
    metadata = {}
    positions = None
    if source:
        table = Table(source)
        of_input = _with_room_for_all_categories(table)
        positions = _column_for_positions(table, columns, results)
        metadata = _metadata(table, columns, positions)
        parts = _parts_from_parquet(table, results())
    else:
        unknown = dict.fromkeys(columns.of_input, pa.null())
        of_input = list(pa.schema(_inferred(unknown, results, lambda result: result.record)))
        parts = _parts_from_records(of_input, results())
    of_answer = _answer_types(columns, results)
    fields = [*of_input, *(pa.field("", kind) for kind in of_answer.values())]
    named = zip(fields, columns.header, strict=True)
    schema = pa.schema([field.with_name(_as_valid_text(name)) for field, name in named], metadata)
    if positions:
        schema = schema.append(pa.field(positions, pa.int64()))

    def batch_of(part: _Part) -> tuple[int, Any]:
        answers = [columns.values(result.answer) for result in part.results]
        arrays = list(part.arrays)
        for name, kind in of_answer.items():
            arrays.append(_array([answer.get(name) for answer in answers], kind))
        if positions:
            arrays.append(pa.array([result.position for result in part.results], pa.int64()))
        return part.input_group, pa.record_batch(arrays, schema=schema)

    with pq.ParquetWriter(path, schema) as writer:
        for group in _row_groups(map(batch_of, parts)):
            writer.write_table(group)
