"""Reading a log as blocks of plain text, in memory that does not grow with the log."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO, cast

from shardlab.diagnosis.reading.lines import REACH
from shardlab.plumbing import api_keys

BLOCK = 2**20  # characters
_OVERLAP = 4000  # characters that two blocks share when they cut a line, so no message is lost

_GZIP_MAGIC = b"\x1f\x8b"
_ARCHIVE_MAGIC = (b"PK\x03\x04", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"BZh9")  # zip, xz, zstd, bzip2

# Colours and cursor moves.
_ESCAPE = re.compile(r"\x1b(?:\[[\d;?]{0,30}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))")
# Colours in a pasted log, which has lost the escape character or spells it out.
_PASTED_COLOUR = re.compile(r"(?:\^\[|\\x1b|\\u001b|\\033|\ufffd)?\[\d{1,2}(?:;\d{1,3}){0,4}m")
_PASTED_COLOUR_RESET = re.compile(r"\[0(?:;0)?m")
# What a web page makes of spaces and quotes.
_TYPESET_TO_ASCII = {"\xa0": " ", "‘": "'", "’": "'", "“": '"', "”": '"'}
# The job script's line for programs. The lines for people say the same, and those are read.
_STATE_LINE = re.compile(r"(?<![^\r\n])[ \t]{0,40}STATE \{[^\r\n]*")


def decoded(file: io.BufferedReader) -> IO[str]:
    """The file as text. It may be UTF-8 or the UTF-16 that PowerShell writes, also gzipped."""
    if file.peek(2).startswith(_GZIP_MAGIC):
        file = cast(io.BufferedReader, gzip.GzipFile(fileobj=file))
    if file.peek(4).startswith(_ARCHIVE_MAGIC):
        raise OSError("it is an archive, so unpack it first")
    is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    return io.TextIOWrapper(file, encoding, errors="replace", newline="\n")


def blocks(file: IO[str]) -> Iterator[str]:
    """The text in blocks. Each ends at the end of a line, unless that line is longer than it."""
    rest = ""
    while True:
        chunk = file.read(BLOCK)
        text = rest + chunk
        if len(chunk) < BLOCK:
            break
        end = text.rfind("\n") + 1
        if end:
            yield _plain(text[:end])
            rest = text[end:]
        else:
            yield _plain(text)
            rest = text[-_OVERLAP:]
    if text:
        yield _plain(text)


def _plain(text: str) -> str:
    """The text without what is not a message. Every line keeps its number."""
    text = _ESCAPE.sub("", text).replace("\0", "")
    for typeset, typed in _TYPESET_TO_ASCII.items():
        text = text.replace(typeset, typed)
    if _PASTED_COLOUR_RESET.search(text):
        text = _PASTED_COLOUR.sub("", text)
    if "STATE {" in text:  # much faster than the regular expression
        text = _STATE_LINE.sub("", text)
    return api_keys.hide_before_cutting(text, REACH)
