"""A flag of a site file as a word for bash, which fills in its variables."""

import re
from collections.abc import Sequence

from shardlab.plumbing import shell

_PART = re.compile(r"\\\$|\$\{[A-Za-z_]\w*(?::-[^{}]*)?\}|\$(?P<bare>[A-Za-z_]\w*)", re.ASCII)


def _is_text(part: re.Match[str], setup: Sequence[str]) -> bool:
    """A JSON schema has words such as $ref, so a name in lower case needs a value from `setup`."""
    name = part["bare"]
    return bool(name) and not name.isupper() and not re.search(rf"\b{name}=", "\n".join(setup))


def flag_with_variables(flag: str, setup: Sequence[str]) -> str:
    parts = [part for part in _PART.finditer(flag) if not _is_text(part, setup)]
    if not parts:
        return shell.quoted(flag)
    word = ""
    end = 0
    for part in parts:
        word += shell.escaped(flag[end : part.start()]) + shell.path(part[0])[1:-1]
        end = part.end()
    return f'"{word}{shell.escaped(flag[end:])}"'
