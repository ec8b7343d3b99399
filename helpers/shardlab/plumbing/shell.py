"""Text and paths as words for bash.

A path may hold a leading ~, {account}, $NAME, ${NAME} and ${NAME:-default}. `path` leaves these
for bash to fill in, and `expanded` fills them in here. All else is text, $(...) included.
"""

import os
import re
import shlex

from shardlab import InputError
from shardlab.plumbing.paths import user_path

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DEFAULT = r"(?:[^{}]|\{\w+\})*"  # it may hold ${NAME} and {account}
_PART_OF_A_PATH = re.compile(
    rf"""
      (?P<home>^~(?=/|$))
    | (?P<account>\{{account\}})
    | \$(?P<bare>{_NAME})
    | \$\{{(?P<braced>{_NAME})(?::-(?P<default>{_DEFAULT}))?\}}
    | (?P<unsupported>\$\{{[^}}]*\}}?|\{{\w+\}})
    | (?:\\(?=\$))?(?P<character>.)  # \$ is a plain dollar sign
    """,
    re.VERBOSE | re.DOTALL,
)


def escaped(text: str) -> str:
    """The text for use within bash's double quotes."""
    return re.sub(r'([$`"\\])', r"\\\1", text)


def quoted(text: str) -> str:
    """The text as one word, in the quotes that shellcheck accepts for it."""
    if re.search(r"[$`\\]|^~", text):  # within single quotes, shellcheck takes these for mistakes
        return f'"{escaped(text)}"'
    if "," in text and shlex.quote(text) == text:  # and so it does a bare comma in an array
        return f"'{text}'"
    return shlex.quote(text)


def check_path(text: str) -> None:
    """Refuse a path with braces that would not be filled in, and so would name a folder."""
    for part in _PART_OF_A_PATH.finditer(text):
        if part["unsupported"]:
            raise InputError(
                f"{text} has {part[0]}. Only {{account}}, ~ and variables such as $USER or "
                "${SCRATCH:-/tmp} are filled in."
            )
        if part["default"]:
            check_path(part["default"])


def path(text: str, account: str = "") -> str:
    """The path as one word for bash, which stops if a variable without a default is not set."""
    word = ""
    for part in _PART_OF_A_PATH.finditer(text):
        variable = part["bare"] or part["braced"]
        if part["home"]:
            word += "${HOME:?}"
        elif part["account"]:
            word += escaped(account) or "${SLURM_JOB_ACCOUNT:?}"
        elif part["default"] is not None:
            word += f"${{{variable}:-{path(part['default'], account)}}}"
        elif variable:
            word += f"${{{variable}:?}}"
        else:
            word += escaped(part["character"] or part[0])
    return f'"{word}"'


def expanded(text: str, account: str = "") -> str:
    """The path filled in from this process's environment, as bash would fill in `path(text)`."""
    check_path(text)
    result = ""
    for part in _PART_OF_A_PATH.finditer(text):
        if part["character"]:
            result += part["character"]
            continue
        value = _value_of(part, account)
        if not value and part["default"] is None:
            raise InputError(f"{text} has {part[0]}, which is not set here. Write the path out.")
        result += value
    return result


def _value_of(part: re.Match[str], account: str) -> str:
    if part["home"]:
        return str(user_path("~"))
    if part["account"]:
        return account or os.environ.get("SLURM_JOB_ACCOUNT", "")
    value = os.environ.get(part["bare"] or part["braced"], "")
    return value or expanded(part["default"] or "", account)
