"""The text of --template, in which {name} or {{name}} stands for a column."""

import re
from collections.abc import Mapping

_NAME = r"[^\s{}][^{}\n]*"
_IN_DOUBLE_BRACES = r"\{\{\s*(?P<double>" + _NAME + r"?)\s*\}\}"
_IN_SINGLE_BRACES = r"\{(?P<single>" + _NAME + r")\}"
_PLACEHOLDER = re.compile(rf"(?<!\\)(?:{_IN_DOUBLE_BRACES}|{_IN_SINGLE_BRACES})")
_PUNCTUATION_OF_JSON = re.compile("[\"':]")


def _name(placeholder: re.Match[str]) -> str:
    return placeholder["double"] or placeholder["single"]


def _unescaped(text: str) -> str:
    return text.replace("\\{", "{")


def names_in(template: str) -> list[str]:
    """Everything in braces that may be a column's name."""
    return [_name(placeholder) for placeholder in _PLACEHOLDER.finditer(template)]


def may_be_text(name: str) -> bool:
    """Quotes and colons occur in a form's questions, but also in an example of JSON."""
    return bool(_PUNCTUATION_OF_JSON.search(name))


def starts_like_json(name: str) -> bool:
    return name.startswith(('"', "'"))


def fill(template: str, values: Mapping[str, str]) -> str:
    """Braces around anything other than a key of `values` stay as they are."""
    parts = []
    position = 0
    for placeholder in _PLACEHOLDER.finditer(template):
        if _name(placeholder) in values:
            parts.append(_unescaped(template[position : placeholder.start()]))
            parts.append(values[_name(placeholder)])
            position = placeholder.end()
    parts.append(_unescaped(template[position:]))
    return "".join(parts)
