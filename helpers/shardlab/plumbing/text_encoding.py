"""Which encoding some bytes of text are in."""

import re
from collections.abc import Iterable

UNICODE = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-be",
    "utf-16-le",
    "utf-32",
    "utf-32-be",
    "utf-32-le",
)
UNICODE_OR_WESTERN = (*UNICODE, "cp1252")
_WINDOWS = ("cp874", *(f"cp{number}" for number in range(1250, 1259)))
_EAST_ASIAN = (
    "cp932",
    "euc_jis_2004",
    "iso2022_jp_2",
    "gb18030",
    "big5hkscs",
    "cp949",
    "iso2022_kr",
)
# Each further candidate makes a wrong guess on a short file more likely, so rare ones are left out.
COMMON = (*UNICODE, *_WINDOWS, "mac-roman", "koi8-r", *_EAST_ASIAN)
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# chardet takes a few of these for a sign of binary data, but logs and pasted text have them too.
# The codes of ISO 2022 are left out: the two shifts, and an escape before one of $()&.N
_CONTROL = re.compile(rb"[\x01-\x08\x10-\x1a\x1c-\x1f]|\x1b(?![$()&.N])|\x1b(?=\(B\x1b\[)")


def encoding_of(content: bytes, candidates: Iterable[str] = COMMON) -> str | None:
    """The name of the Python codec that reads `content`, chosen from `candidates`.

    Returns None if the content is binary, or if no candidate can decode it.
    """
    import chardet  # Importing it takes time, and most commands read no text file.

    if b"\0" not in content and not content.startswith(_UTF16_MARKS):
        content = _CONTROL.sub(b" ", content)
    result = chardet.detect(
        content,
        max_bytes=max(len(content), 1),
        include_encodings=candidates,
        no_match_encoding=None,
        compat_names=False,
    )
    return result["encoding"]
