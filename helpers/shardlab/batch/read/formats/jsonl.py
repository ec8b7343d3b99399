"""JSON Lines, and what people save under that name: one array, or objects over several lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from shardlab import InputError
from shardlab.batch.notes import Corrected, Notify
from shardlab.batch.read.chats import is_chat
from shardlab.batch.read.formats import text_file
from shardlab.batch.read.formats.text_file import Text
from shardlab.batch.request import Record

_VALUE_START = re.compile(r"[^\s,]")
_COMMENT_STARTS = ("#", "//", "```")
_MESSAGE_KEYS = {"role", "content", "name"}
_ROLES_WITH_MORE_KEYS = ("assistant", "tool")  # such as tool_calls, reasoning and tool_call_id
_LONGEST_TOKEN = 16  # an error this close to the end of what was read may be only that end
_LISTS_AS_ROWS = "Each inner list is one row, with the columns column_1, column_2 and so on."


def _object_with_unique_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} comes twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object_with_unique_keys, strict=False)


class _Reading(NamedTuple):
    notify: Notify
    roles_with_more_keys: tuple[str, ...]

    def is_bare_chat(self, value: Any) -> bool:
        """A list of objects with other keys too is a list of rows, with a column named role."""
        if not is_chat(value):
            return False
        others = [message for message in value if not set(message) <= _MESSAGE_KEYS]
        are_replies = all(message["role"] in self.roles_with_more_keys for message in others)
        return are_replies and len(others) < len(value)


def _records_in(value: Any, reading: _Reading) -> Iterator[Record | None]:
    """The records in one line, or in one item of the file's array. None is a blank row."""
    if isinstance(value, dict):
        yield value
    elif isinstance(value, str) or value is None:
        yield {"prompt": value}
    elif not isinstance(value, list):
        raise ValueError(f"{json.dumps(value)} is neither an object nor text")
    elif not value:
        yield None
    elif reading.is_bare_chat(value):
        yield {"messages": value}
    elif all(isinstance(item, dict | list) for item in value):
        for item in value:
            yield from _records_in(item, reading)
    elif len(value) == 1:
        yield from _records_in(value[0], reading)
    else:
        reading.notify(Corrected(_LISTS_AS_ROWS))
        yield {f"column_{number}": cell for number, cell in enumerate(value, start=1)}


def _invalid_json(text: Text, line: int, cause: object) -> InputError:
    return InputError(
        f"{text.path}, line {line}, is not usable JSON: {cause}. "
        'A row looks like {"prompt": "..."}.'
    )


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at character {error.colno}"
    return str(error)


class _Document:
    """JSON values that follow each other, wherever the lines break. Few are held at a time."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._chunks = text.chunks()
        self._held = ""
        self._index = 0
        self._lines_before = 0

    def line(self, index: int | None = None) -> int:
        end = self._index if index is None else index
        return self._lines_before + self._held.count("\n", 0, end) + 1

    def _read_more(self) -> bool:
        unread = self._held[self._index :]
        more = "".join(islice(self._chunks, 1 + len(unread) // text_file.CHUNK_CHARACTERS))
        if more:
            self._lines_before += self._held.count("\n", 0, self._index)
            self._held = unread + more
            self._index = 0
        return bool(more)

    def next_character(self) -> str:
        """The first character of what comes next. It is empty at the end of the file."""
        while True:
            found = _VALUE_START.search(self._held, self._index)
            self._index = found.start() if found else len(self._held)
            if found or not self._read_more():
                return found[0] if found else ""

    def value(self) -> Any:
        while True:
            try:
                value, self._index = _DECODER.raw_decode(self._held, self._index)
                return value
            except json.JSONDecodeError as error:
                is_at_end = error.pos > len(self._held) - _LONGEST_TOKEN
                may_continue = is_at_end or error.msg.startswith("Unterminated string")
                line = self.line(error.pos)
                if may_continue and len(self._held) - self._index > text_file.LONGEST_ROW:
                    raise InputError(
                        f"{self._text.path}, line {self.line()}, begins a row of over 32 MiB. "
                        "The file must be a list of rows, or have one row in each line."
                    ) from error
                if not (may_continue and self._read_more()):
                    near = self._held[error.pos : error.pos + _LONGEST_TOKEN]
                    cause = f"{error.msg.removesuffix(' at')} at {near!r}"
                    raise _invalid_json(self._text, line, cause) from error

    def items(self) -> Iterator[Any]:
        """Those of the array that comes next."""
        self._index += 1
        while self.next_character() != "]":
            if not self.next_character():
                raise ValueError("the file ends before the closing ]")
            yield self.value()
        self._index += 1


def _array_records(items: Iterator[Any], reading: _Reading) -> Iterator[Record | None]:
    first = list(islice(items, 1))
    if reading.is_bare_chat(first):
        yield from _records_in([*first, *items], reading)
    else:
        for item in chain(first, items):
            yield from _records_in(item, reading)


def _document_records(text: Text, reading: _Reading) -> Iterator[Record | None]:
    document = _Document(text)
    try:
        while document.next_character():
            if document.next_character() == "[":
                yield from _array_records(document.items(), reading)
            else:
                yield from _records_in(document.value(), reading)
    except (ValueError, RecursionError) as error:
        raise _invalid_json(text, document.line(), error) from error


def _is_document(text: Text) -> bool:
    """Whether the file is anything other than a whole value in each line."""
    start = next(text.chunks(), "")
    lines = [line.strip() for line in start.split("\n") if line.strip()]
    if not lines or lines[0].startswith(_COMMENT_STARTS):
        return False
    if lines[0].startswith("[") and len(lines) == 1:
        return True
    try:
        _DECODER.decode(lines[0].removesuffix(","))
    except (ValueError, RecursionError):
        return lines[0].startswith("[") or lines[0].endswith(("{", "[", ","))
    return False


def _line_records(text: Text, reading: _Reading) -> Iterator[Record | None]:
    numbered = ((number, line.strip()) for number, line in enumerate(text.lines(), start=1))
    lines = (pair for pair in numbered if pair[1] and not pair[1].startswith(_COMMENT_STARTS))
    first_two = list(islice(lines, 2))
    for number, line in chain(first_two, lines):
        try:
            value = _DECODER.decode(line.removesuffix(","))
            if isinstance(value, list) and len(first_two) == 1:
                yield from _array_records(iter(value), reading)
            else:
                yield from _records_in(value, reading)
        except (ValueError, RecursionError) as error:
            raise _invalid_json(text, number, _cause(error)) from error


def records(text: Text, notify: Notify, as_reader_2: bool) -> Iterator[Record | None]:
    reading = _Reading(notify, () if as_reader_2 else _ROLES_WITH_MORE_KEYS)
    if _is_document(text):
        return _document_records(text, reading)
    return _line_records(text, reading)
