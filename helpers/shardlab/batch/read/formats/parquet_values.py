"""Arrow's values as those of a record, which has only JSON's types."""

import base64
import json
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardlab.batch.read.formats.typed_text import TypedText

_JSON_TYPES = (str, int, float, type(None))
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
# For each narrow float, its code in `struct`, and the numbers of digits that are worth trying.
_NARROW_FLOATS = {pa.float16(): ("e", range(1, 6)), pa.float32(): ("f", range(6, 10))}

_Convert = Callable[[Any], Any]


def _stored(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _types_in(kind: Any) -> Iterator[Any]:
    yield kind
    kind = _stored(kind)
    yield kind
    for index in range(kind.num_fields):
        yield from _types_in(kind.field(index).type)


def has_dictionary(kind: Any) -> bool:
    return any(map(pa.types.is_dictionary, _types_in(kind)))


def has_bytes(kind: Any) -> bool:
    kinds = _types_in(kind)
    return any(one in _BINARY_TYPES or pa.types.is_fixed_size_binary(one) for one in kinds)


def _shortest(code: str, digits: range, value: float) -> float:
    """The shortest number that is stored as the same bits: 19.99 for 19.989999771118164."""
    bits = struct.pack(code, value)
    for count in digits:
        candidate = float(f"{value:.{count}g}")
        with suppress(OverflowError):
            if struct.pack(code, candidate) == bits:
                return candidate
    return value


def _shortener(kind: Any) -> _Convert:
    """A function that gives each narrow float in a value of this type its shortest form."""
    kind = _stored(kind)
    convert: _Convert
    if pa.types.is_float16(kind) or pa.types.is_float32(kind):
        convert = partial(_shortest, *_NARROW_FLOATS[kind])
    elif pa.types.is_struct(kind):
        convert = partial(_each_field, {field.name: _shortener(field.type) for field in kind})
    elif pa.types.is_map(kind):
        convert = partial(_each_pair, _shortener(kind.key_type), _shortener(kind.item_type))
    elif pa.types.is_nested(kind):
        convert = partial(_each_item, _shortener(kind.value_type))
    else:
        return lambda value: value
    return lambda value: None if value is None else convert(value)


def _each_field(converters: dict[str, _Convert], fields: dict[str, Any]) -> dict[str, Any]:
    return {name: converters[name](value) for name, value in fields.items()}


def _each_pair(of_key: _Convert, of_item: _Convert, pairs: list[Any]) -> list[Any]:
    return [(of_key(key), of_item(item)) for key, item in pairs]


def _each_item(convert: _Convert, items: list[Any]) -> list[Any]:
    return list(map(convert, items))


def _as_text(bytes_are_text: bool, value: object) -> str:
    if not isinstance(value, bytes):
        return str(value)
    return (value if bytes_are_text else base64.b64encode(value)).decode()


def is_text(value: Any) -> bool:
    """Whether all the bytes in this value are UTF-8 text. Text has no zero bytes."""
    if isinstance(value, dict):
        return all(map(is_text, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_text, value))
    if not isinstance(value, bytes):
        return True
    return b"\0" not in value and value.decode(errors="replace").encode() == value


class Converter:
    """For the values of one column. Bytes that are not text become base64."""

    def __init__(self, kind: Any, bytes_are_text: bool, shortens_floats: bool) -> None:
        self._as_text = partial(_as_text, bytes_are_text)
        has_narrow_floats = any(
            pa.types.is_float16(one) or pa.types.is_float32(one) for one in _types_in(kind)
        )
        self._shorten = _shortener(kind) if has_narrow_floats and shortens_floats else None
        self._is_typed = pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
        self._is_typed &= not pa.types.is_duration(kind)

    def __call__(self, column: Any) -> list[Any]:
        values = self._json_values(column)
        if self._is_typed:
            return [text and TypedText(text) for text in values]
        return values

    def _json_values(self, column: Any) -> list[Any]:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
            # Python's own types have no nanoseconds.
            texts = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")
            return list(texts.to_pylist())
        values = column.to_pylist()
        if self._shorten:
            values = list(map(self._shorten, values))
        if all(isinstance(value, _JSON_TYPES) for value in values):
            return list(values)
        return list(json.loads(json.dumps(values, default=self._as_text)))
