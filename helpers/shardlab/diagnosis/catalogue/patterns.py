"""The catalogue's patterns: plain text with bounded gaps, so that matching takes linear time.

Words match whole and in any case. Quotes are optional. `{name}` is one word to keep, `{}` skips a
word or its end, ` ... ` skips up to 300 characters, and a last `$` is the end of the line.
"""

import re
from collections.abc import Iterable
from functools import cached_property

_QUOTE_MARKS = "`'\""
_LONG_GAP = " ... "
_SPECIAL_PART = re.compile(r"""([a-z]*\{\w*\}|[`'"]+| |\$$)""")
_WORD_GAP = re.compile(r"(?P<prefix>[a-z]*)\{(?P<name>\w*)\}")

# What the special parts become in a regular expression.
_QUOTES = r"""[`'"\\]{0,3}+"""
_WORD = r"""[^\s`'"\\()\[\]]{0,199}[^\s`'"\\()\[\].,:;]"""
_SPACES = r"[ \t]{1,40}+"
_LINE_END = r"[ \t]{0,40}+(?![^\r\n])"
_SKIPPED_TEXT = r"[^\r\n]{0,300}?"

# For bytes.translate: all bytes but these become spaces.
_KEPT_BYTES = b"\nabcdefghijklmnopqrstuvwxyz"
_ONLY_LETTERS = bytes(byte if byte in _KEPT_BYTES else ord(" ") for byte in range(256))


def fold(text: str) -> str:
    """The text in lower-case ASCII, with every character still at its position."""
    return text.encode("ascii", "replace").lower().decode()


def words_in(folded: str, wanted: frozenset[bytes]) -> frozenset[bytes]:
    """Those of the wanted words that occur in a folded text."""
    letters = folded.encode().translate(_ONLY_LETTERS)
    distinct_lines = set(letters.split(b"\n"))  # most lines differ only in their numbers
    return wanted.intersection(b" ".join(distinct_lines).split())


def _literal_regex(text: str) -> str:
    escaped = re.escape(text)
    regex = escaped
    if text[0].isalpha():
        # With the look-behind after the word, not before it, `re` can skip ahead to the word.
        regex += f"(?<![a-z]{escaped})"
    if text[-1].isalpha():
        regex += "(?![a-z])"
    return regex


def _part_regex(part: str) -> str:
    gap = _WORD_GAP.fullmatch(part)
    if gap:
        word = f"(?P<{gap['name']}>{_WORD})" if gap["name"] else _WORD
        return gap["prefix"] + _QUOTES + word + _QUOTES
    if part[0] in _QUOTE_MARKS:
        return _QUOTES
    if part == " ":
        return _SPACES
    if part == "$":
        return _LINE_END
    return _literal_regex(part)


def _phrase_regex(phrase: str) -> str:
    """A phrase is the part of a pattern between two long gaps."""
    return "".join(_part_regex(part) for part in _SPECIAL_PART.split(phrase) if part)


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        # When two patterns match a line, the one with more literal text is more exact.
        self.weight = len(re.sub(r"\{\w*\}| \.\.\. ", "", text))
        # A text that lacks one of these words cannot match, and need not be searched.
        whole_words = re.sub(r"[A-Za-z]*\{\w*\}", " ", text)
        self.words = frozenset(re.findall(b"[a-z]+", whole_words.lower().encode()))

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """The regular expression, which is for folded text."""
        first, *later = self.text.lower().lstrip(_QUOTE_MARKS).split(_LONG_GAP)
        regex = _phrase_regex(first)
        for phrase in later:
            regex += f"(?>{_SKIPPED_TEXT}{_phrase_regex(phrase)})"
        return re.compile(regex)

    def values(self, text: str) -> dict[str, str] | None:
        """The words kept from the first match, or None if there is no match."""
        match = self.regex.search(fold(text))
        if match is None:
            return None
        return {name: text[match.start(name) : match.end(name)] for name in match.groupdict()}


def any_match(patterns: Iterable[Pattern], folded: str) -> bool:
    return any(pattern.regex.search(folded) for pattern in patterns)
