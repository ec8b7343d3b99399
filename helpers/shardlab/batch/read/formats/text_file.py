"""A text file of any size: finding its encoding, and reading its lines."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardlab import InputError
from shardlab.batch.notes import Corrected, Notify
from shardlab.plumbing.text_encoding import UNICODE, encoding_of

LONGEST_ROW = 32 * 2**20  # characters
CHUNK_CHARACTERS = 2**20
EXAMINED_BYTES = 32 * 2**20  # the encoding is told from this much of a file
# Text in an older encoding is valid UTF-8 by chance, but in a smaller share of its lines than this.
CHANCE_UTF8_SHARE = 0.1
EXAMPLE_CHARACTERS = 40
EXAMPLE_LEAD_CHARACTERS = 12  # before the first character that is not ASCII


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    def lines(self) -> Iterator[str]:
        """Each line, with any kind of line ending turned into a line feed."""
        number = 0
        try:
            with self.path.open(encoding=self.encoding) as file:
                for line in iter(partial(file.readline, LONGEST_ROW + 1), ""):
                    number += 1
                    if len(line) > LONGEST_ROW:
                        raise InputError(
                            f"{self.path}, line {number}, is over 32 MiB. "
                            "Give each row its own line."
                        )
                    # Files that were joined end to end have byte order marks in the middle too.
                    yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._undecodable(number) from error

    def chunks(self) -> Iterator[str]:
        """The same text, for a file whose lines may have any length."""
        number = 0
        try:
            with self.path.open(encoding=self.encoding) as file:
                for index, chunk in enumerate(iter(partial(file.read, CHUNK_CHARACTERS), "")):
                    yield chunk if index else chunk.removeprefix("\ufeff")
                    number += chunk.count("\n")
        except UnicodeError as error:
            raise self._undecodable(number) from error

    def _undecodable(self, after_line: int) -> InputError:
        name = self.encoding.removesuffix("-sig")
        return InputError(
            f"{self.path} stops being {name} text after line {after_line}. "
            "Save it as UTF-8, or give its --encoding."
        )


def open_text(path: Path, given_encoding: str | None, notify: Notify) -> Text:
    """The file with its encoding, which is detected unless the user gave one."""
    if given_encoding:
        return Text(path, _codec_name(given_encoding))
    with path.open("rb") as file:
        encoding = encoding_of(file.read(EXAMINED_BYTES))
    if encoding is None:
        raise InputError(
            f"{path} is not text. Give JSONL, CSV, TSV, xlsx, Parquet or text with one prompt a "
            "line. If it is text, give its --encoding, such as utf-8."
        )
    text = Text(path, _codec_name(encoding))
    if encoding not in UNICODE:
        _refuse_mixed_encodings(path)
        _note_encoding(text, notify)
    return text


def _codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError as error:
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, cp1252, cp1251 or shift_jis."
        ) from error
    if codecs.lookup(encoding).name in ("utf-8", "ascii"):
        return "utf-8-sig"  # also reads a file that has no byte order mark
    return encoding


def _refuse_mixed_encodings(path: Path) -> None:
    """Refuse UTF-8 that has some damaged lines, because an older encoding would garble the rest."""
    utf8_lines = 0
    other_lines = 0
    first_other_line = None
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_ROW), b""), start=1):
            if line.isascii():
                continue
            try:
                line.decode("utf-8")
                utf8_lines += 1
            except UnicodeDecodeError:
                other_lines += 1
                first_other_line = first_other_line or number
    if utf8_lines > CHANCE_UTF8_SHARE * (utf8_lines + other_lines):
        raise InputError(
            f"{path} mixes encodings: some lines are UTF-8, and line {first_other_line} is not. "
            "Correct that line, and save the file as UTF-8."
        )


def _note_encoding(text: Text, notify: Notify) -> None:
    """Show the first words that depend on the encoding, so that the user can check them."""
    lines = (line for chunk in text.chunks() for line in chunk.split("\n"))
    line = next((line for line in lines if not line.isascii()), None)
    if line is None:
        return
    first = next(index for index, character in enumerate(line) if not character.isascii())
    start = max(0, first - EXAMPLE_LEAD_CHARACTERS)
    example = " ".join(line[start : start + EXAMPLE_CHARACTERS].split())
    note = (
        f"{text.path.name} is not UTF-8, and is read as {text.encoding}: {example!r}. "
        "If that looks wrong, give --encoding."
    )
    notify(note if text.encoding == "cp1252" else Corrected(note))
