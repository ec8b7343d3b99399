"""Finding columns by name, however people have spelt them."""

import re
import unicodedata
from collections.abc import Iterable

from shardlab.batch.options import Options
from shardlab.batch.read import templates

# The keys of columns that hold the prompt, and of those that probably do.
CERTAIN = ("prompt", "messages")
LIKELY = (
    "prompts",
    "prompttext",
    "userprompt",
    "question",
    "questions",
    "instruction",
    "input",
    "inputtext",
    "query",
    "text",
    "content",
    "message",
    "conversation",
    "conversations",
)
MAX_LISTED_NAMES = 12
MAX_LISTED_CHARACTERS = 30  # of each name


def key(name: object) -> str:
    """A form of the name that is the same for `Prompt Text`, ` prompt_text ` and `prompt-text`."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    letters_and_digits = re.sub(r"[\W_]", "", folded)
    return letters_and_digits or str(name).strip()


def named(options: Options) -> list[str]:
    """The columns that the user has named."""
    if options.template:
        names = templates.names_in(options.template)
        return [name for name in names if not templates.starts_like_json(name)]
    if options.column:
        return [options.column]
    return []


def could_be_header(cells: Iterable[object], options: Options) -> bool:
    wanted_names = named(options) or [*CERTAIN, *LIKELY]
    wanted_keys = {key(name) for name in wanted_names}
    return any(key(cell) in wanted_keys for cell in cells)


def is_in_prompt(name: object, options: Options) -> bool:
    is_system_prompt = options.system_column and key(name) == key(options.system_column)
    return bool(is_system_prompt) or could_be_header([name], options)


def in_prompt(names: list[str], options: Options) -> list[str]:
    """Those of a table's columns that may reach the model."""
    found = [name for name in names if is_in_prompt(name, options)]
    if named(options):
        return found
    if any(key(name) in CERTAIN for name in found):
        system_key = key(options.system_column or "")
        return [name for name in found if key(name) in (*CERTAIN, system_key)]
    return found or [name for name in names if name in ("body", "column_1")]


def listed(names: Iterable[object]) -> str:
    """The names, shortened for a message."""
    shown = [repr(str(name)[:MAX_LISTED_CHARACTERS]) for name in names]
    if len(shown) > MAX_LISTED_NAMES:
        shown = [*shown[:MAX_LISTED_NAMES], "..."]
    return ", ".join(shown)
