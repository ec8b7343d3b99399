"""Hiding vLLM's keys. Its --api-key takes any number of them, and a key can be any text."""

import re

_CLOSED_QUOTES = (
    r"""(?:\\"(?:(?!\\").)*+\\"|"""  # inside a JSON text
    r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+')"""
)
_QUOTED = rf"""[$b]?(?:{_CLOSED_QUOTES}|['"].*+)"""  # a log may cut a line before the last quote
# Punctuation belongs to a key only if the key goes on after it.
_UNQUOTED = r"""(?:[^\s'"\\,;\])}]|[,;\])}]++(?=[^\s'"\\])|\\[^\r\n"])"""
# A quote at the end of a word closes one that was opened before the flag.
_INNER_QUOTES = rf"""(?!\\?['"](?:[\s,\])}}]|$)){_CLOSED_QUOTES}"""
_WORD = rf"(?:\[hidden\]|{_QUOTED}|{_UNQUOTED})(?:{_INNER_QUOTES}|{_UNQUOTED})*+"

_NEXT_FLAG = r"""\[?b?\\?['"]?(?:--[A-Za-z]|-[A-Za-z]{1,4}\d?(?![\w-]))"""
_SHELL_OPERATOR = r"(?:[|&<>#]++(?!\w)|\d?>|<\w)"
_KEY = rf"(?!{_NEXT_FLAG}|{_SHELL_OPERATOR}){_WORD}"

# Spaces, a line that a backslash continues, or the next item of a list in YAML.
_GAP = r"(?:[ \t]|\\\r?\n(?:> )?|\r?\n[ \t]*+- )++"
_BETWEEN_QUOTED_WORDS = r"""(?:\\?['"])?(?:,\s*+|[ \t]++)(?=b?\\?['"])"""
_SEPARATOR = rf"(?:{_BETWEEN_QUOTED_WORDS}|,?{_GAP})"

# In both patterns, the first group is kept, and the second holds the keys.
_AFTER_FLAG = re.compile(
    rf"(--api[-_]k(?:eys?|e)?(?:=|(?:{_BETWEEN_QUOTED_WORDS}|{_GAP})(?={_KEY})))"
    rf"({_WORD}(?:{_SEPARATOR}{_KEY})*+)"
)
_IN_A_LIST = re.compile(  # as vLLM logs its arguments
    r"""(api[-_]keys?(?:\\?['"])? ?[=:] ?)"""
    rf"([\[(](?![\])])\s*+(?:{_QUOTED}|,\s*+|[^\])\n])*+[\])]?)"
)
_ONLY_VARIABLES = re.compile(r"""(?:"?\$\{?[A-Z_]+\}?"?\s*)+""")


def _hidden(match: re.Match[str]) -> str:
    """Every line keeps its number."""
    before, keys = match.groups()
    if _ONLY_VARIABLES.fullmatch(keys):
        return match[0]
    return f"{before}[hidden]" + "\n" * keys.count("\n")


def hide(text: str) -> str:
    """The text with each run of keys replaced by [hidden]."""
    return _IN_A_LIST.sub(_hidden, _AFTER_FLAG.sub(_hidden, text))


def hide_before_cutting(text: str, reach: int) -> str:
    """Hide the keys that a cut could part from their flag, after which nothing would mark them.

    The cuts are at each line's end, and `reach` characters before any place in a line. Other
    runs are left for `hide`, as the words after a flag may also be a message that must be read.
    """

    def hidden_if_at_risk(match: re.Match[str]) -> str:
        ahead = match.string[match.start() : match.start() + reach]
        line_is_long = len(ahead) == reach and "\n" not in ahead
        return _hidden(match) if line_is_long or "\n" in match[0] else match[0]

    return _IN_A_LIST.sub(hidden_if_at_risk, _AFTER_FLAG.sub(hidden_if_at_risk, text))
