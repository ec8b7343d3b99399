"""Making a text safe to paste into a support ticket."""

import os
import re
import sys

from shardlab.plumbing.paths import user_path
from shardlab.plumbing.secrets import redact

TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")

_SHORTEST_TOKEN = 8
_FIRST_PERSONAL_UID = 1000  # lower numbers are system accounts
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_HOME_FOLDER = re.compile(r"(?<![\w.~-])(/home|/Users)/[\w-]+(\.[\w-]+)*")
_PATH_PART = re.compile(r"(?<=/)[\w-]+(\.[\w-]+)*")


def clean(text: str) -> str:
    """The text on one line, without secrets, control characters or other users' names."""
    text = " ".join(text.split())
    text = _TERMINAL_ESCAPE.sub("", text)
    text = "".join(character for character in text if character.isprintable())
    text = _hide_own_tokens(text)
    text = _shorten_own_home(text)
    text = redact(text)
    text = _HOME_FOLDER.sub(r"\1/[user]", text)
    return _PATH_PART.sub(_hide_other_user, text)


def _hide_own_tokens(text: str) -> str:
    """`redact` knows tokens by their form, but a mirror's token may have any form."""
    for variable in TOKEN_VARIABLES:
        token = os.environ.get(variable, "").strip()
        if len(token) >= _SHORTEST_TOKEN:
            text = text.replace(token, "[hidden]")
    return text


def _shorten_own_home(text: str) -> str:
    home = user_path("~")
    if not home.name:  # in some containers it is the root folder
        return text
    return re.sub(rf"(?<![\w/.-]){re.escape(str(home))}(?![\w-]|\.\w)", "~", text)


def _hide_other_user(path_part: re.Match[str]) -> str:
    name = path_part[0]
    return "[user]" if _is_other_user(name) else name


def _is_other_user(name: str) -> bool:
    if sys.platform == "win32":
        return False
    import pwd

    try:
        uid = pwd.getpwnam(name).pw_uid
    except KeyError:
        return False
    return uid >= _FIRST_PERSONAL_UID and uid != os.getuid()
