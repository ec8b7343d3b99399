"""Reading the input once, into a temporary copy, so that nothing can change during a run."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import IO

from shardlab import InputError, ShardlabError
from shardlab.batch.notes import Corrected, Notify
from shardlab.batch.options import Options
from shardlab.batch.read.formats import csv, jsonl, limits, plain_text, r_tables, table_header
from shardlab.batch.read.formats.text_file import Text, open_text
from shardlab.batch.read.formats.typed_text import TypedColumns
from shardlab.batch.request import Record
from shardlab.plumbing.suggestions import suggestion

FORMATS = ("jsonl", "csv", "xlsx", "parquet", "lines", "paragraphs")
MAX_SIMILAR_FILES = 2000  # that are searched for a name like a mistyped one
TAB_SAMPLE_LINES = 20
SIGNATURE_BYTES = 8

_FORMAT_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
}
_PARQUET_HEAD_BYTES = 256
_PARQUET_SIGNATURE = b"PAR1"
_ZIP_SIGNATURE = b"PK\x03\x04"
_UNREADABLE_BY_SIGNATURE = {
    b"\xd0\xcf\x11\xe0": (
        "an old or password-protected Office file. Save it as xlsx without a password, or as CSV"
    ),
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
    b"%PDF": "a PDF. Put its text in a JSONL or CSV file",
    b"{\\rtf": "rich text. Save it as plain text",
}
_BLANK_ROW = b"\n"  # in the copy
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


@dataclass(frozen=True)
class Input:
    path: Path
    rows: int  # without the blank ones, which have no number
    columns: list[str]
    digest: str  # of the rows as read, so saving the file again changes nothing
    _copy: IO[bytes]
    corrections: Sequence[str] = ()
    parquet: IO[bytes] | None = None  # a copy of the file itself, if it is Parquet
    typed_columns: frozenset[str] = frozenset()  # whose text stands for dates, times or decimals

    def _all_lines(self) -> Iterator[bytes]:
        """Only one pass can be in progress at a time."""
        self._copy.seek(0)
        return iter(self._copy)

    def lines(self) -> Iterator[bytes]:
        """Each numbered row, as JSON."""
        return (line for line in self._all_lines() if line != _BLANK_ROW)

    def rows_within(self, limit: int | None) -> int:
        """How many rows, blank ones included, reach up to the first `limit` that are not blank."""
        counted = 0
        for position, line in enumerate(self._all_lines(), start=1):
            counted += line != _BLANK_ROW
            if counted == limit:
                return position
        return position

    def with_blank_rows(self) -> Iterator[tuple[int | None, bytes]]:
        """Each row's number, or None for a blank row, and its JSON."""
        blank = json.dumps(dict.fromkeys(self.columns)).encode()
        numbers = count()
        for line in self._all_lines():
            yield (None, blank) if line == _BLANK_ROW else (next(numbers), line)


def _format_by_content(text: Text, options: Options, notify: Notify) -> str | None:
    """For .txt and unknown suffixes. Excel's "Unicode text", for example, is a table."""
    if _JSON_START.match(next(text.chunks(), "")):
        return "jsonl"
    if options.header_row is not None or options.separator:
        return "csv"
    top = [line.strip() for line in islice(text.lines(), TAB_SAMPLE_LINES) if line.strip()]
    if len(top) > 1 and all("\t" in line for line in top):
        return "csv"
    if r_tables.rows(text):
        return "csv"
    table = csv.find_table(text, options)
    if table is None:
        return None
    header_number, header_cells = table.header
    if header_number > 1 or (len(header_cells) == 1 and options.template):
        return None
    if table.dialect.skips_spaces and table_header.may_be_a_sentence(header_cells, options):
        notify(Corrected(f"{text.path.name}: its commas are taken as text, and not as separators."))
        return None
    return "csv"


def _is_parquet(path: Path, options: Options) -> bool:
    if options.format:
        return options.format == "parquet"
    with path.open("rb") as file:
        # The signature could also be a text's first word, but a zero byte soon follows it.
        head = file.read(_PARQUET_HEAD_BYTES)
    return path.suffix.lower() == ".parquet" or (
        head.startswith(_PARQUET_SIGNATURE) and b"\0" in head
    )


def _records(
    path: Path, options: Options, notify: Notify, typed: TypedColumns, as_reader_2: bool
) -> Iterator[Record | None]:
    """None stands for a blank row."""
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    for signature, description in _UNREADABLE_BY_SIGNATURE.items():
        if head.startswith(signature):
            raise InputError(f"{path} is {description}.")
    if head.startswith(_ZIP_SIGNATURE) or options.format == "xlsx":
        from shardlab.batch.read.formats import xlsx  # openpyxl is slow to import

        return typed.watch(xlsx.records(path, options, notify, as_reader_2))

    text = open_text(path, options.encoding, notify)
    file_format = options.format or _FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if file_format is None:
        file_format = _format_by_content(text, options, notify)
    if file_format == "jsonl":
        return jsonl.records(text, notify, as_reader_2)
    if file_format == "csv":
        return csv.records(text, options, notify, as_reader_2)
    return plain_text.records(text, file_format, notify, as_reader_2)


def _check_readable(path: Path) -> None:
    try:
        if path.is_file():
            path.open("rb").close()
            return
        if path.exists():
            raise InputError(
                f"{path} is a folder or a pipe. "
                "Name one file of prompts, which a later run can read again."
            )
        neighbours = [other.name for other in islice(path.parent.glob("*"), MAX_SIMILAR_FILES)]
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check its name and its permissions."
        ) from error
    hint = suggestion(path.name, neighbours) or " Check the path."
    raise InputError(f"{path} does not exist.{hint}")


def _copied(path: Path, records: Iterator[Record | None], copy: IO[bytes]) -> Input:
    rows = 0
    columns: dict[str, None] = {}  # a set that keeps its order
    digest = hashlib.sha256()
    for record in records:
        if record is None:
            copy.write(_BLANK_ROW)
            continue
        line = json.dumps(record).encode() + b"\n"
        copy.write(line)
        digest.update(line)
        rows += 1
        if record.keys() <= columns.keys():
            continue
        columns |= dict.fromkeys(record)
        if len(columns) > limits.MAX_COLUMNS:
            raise limits.too_wide(path)
    if not rows or not columns:
        raise InputError(f"{path} has no rows of data. Put some prompts in it.")
    return Input(path, rows, list(columns), digest.hexdigest(), copy)


@contextmanager
def _memory_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ShardlabError(
            f"There is not enough memory to read {path}. Run the command with more memory, or "
            "split the file."
        ) from error


@contextmanager
def read(
    path: Path, options: Options, notify: Notify, *, as_reader_2: bool = False
) -> Iterator[Input]:
    """`as_reader_2` gives the rows of which a progress folder with `"reader": 2` has the digest."""
    if options.format not in (None, *FORMATS):
        raise InputError(f"--format {options.format} is unknown. Use one of: {', '.join(FORMATS)}.")
    _check_readable(path)
    corrections: list[str] = []

    def note(text: str) -> None:
        if text not in corrections:
            notify(text)
            if isinstance(text, Corrected):
                corrections.append(text)

    # The copies have no names, so even a killed run leaves nothing behind.
    with ExitStack() as stack:
        parquet_copy = None
        typed = TypedColumns()
        records: Iterator[Record | None]
        if _is_parquet(path, options):
            from shardlab.batch.read.formats import parquet  # pyarrow is slow to import

            parquet_copy = stack.enter_context(tempfile.TemporaryFile())
            with path.open("rb") as file:
                shutil.copyfileobj(file, parquet_copy)
            records = typed.watch(parquet.records(path, parquet_copy, options, note, as_reader_2))
        else:
            records = _records(path, options, note, typed, as_reader_2)
        with _memory_reported(path):
            source = _copied(path, records, stack.enter_context(tempfile.TemporaryFile()))
        yield replace(
            source, corrections=corrections, parquet=parquet_copy, typed_columns=typed.names
        )
