"""Flags as words for bash. It fills in the variables of a site's flags, and of no others."""

import re
from collections.abc import Sequence

from shardlab.plumbing import shell
from shardlab.sites.keys import Site

_PART = re.compile(r"\\\$|\$\{[A-Za-z_]\w*(?::-[^{}]*)?\}|\$(?P<bare>[A-Za-z_]\w*)", re.ASCII)


def _is_text(part: re.Match[str], setup: Sequence[str]) -> bool:
    """A JSON schema has words such as $ref, so a name in lower case needs a value from `setup`."""
    name = part["bare"]
    return bool(name) and not name.isupper() and not re.search(rf"\b{name}=", "\n".join(setup))


def _with_variables(flag: str, setup: Sequence[str]) -> str:
    parts = [part for part in _PART.finditer(flag) if not _is_text(part, setup)]
    if not parts:
        return shell.quoted(flag)
    word = ""
    end = 0
    for part in parts:
        word += shell.escaped(flag[end : part.start()]) + shell.path(part[0])[1:-1]
        end = part.end()
    return f'"{word}{shell.escaped(flag[end:])}"'


def _word(text: str, site: Site | None) -> str:
    """Variables are filled in only in a site's own flags. A user's text stays text."""
    if site and text in (*site.runtime_flags, *site.vllm_flags):
        return _with_variables(text, site.setup)
    return shell.quoted(text)


def elements(words: Sequence[str], site: Site | None = None) -> str:
    """The inside of a bash array, with a line for each option if there are several."""
    options = [word for word in words if word.startswith("--")]
    if len(options) < 2:
        return " ".join(_word(word, site) for word in words)
    text = ""
    for word in words:
        text += "\n        " if word.startswith("--") else " "
        text += _word(word, site)
    return f"{text}\n    "


def array(words: Sequence[str], site: Site | None = None) -> str:
    return f"({elements(words, site)})"
