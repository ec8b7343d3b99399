"""Settings that a row has for itself, in a batch line's body or in columns such as max_tokens."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from shardlab import InputError
from shardlab.batch.options import Options, sampling_problem
from shardlab.batch.read.columns import key, listed
from shardlab.batch.read.input_file import Input
from shardlab.batch.request import Record, RowError

SYSTEM = "system"
_SETTINGS = (
    SYSTEM,
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "logit_bias",
    "response_format",
    "tools",
    "tool_choice",
    "chat_template_kwargs",
)
_SETTING_BY_KEY = {key(name): name for name in _SETTINGS} | {
    "systemprompt": SYSTEM,
    "maxnewtokens": "max_tokens",
    "maxcompletiontokens": "max_tokens",
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """A row's settings, in the form that all engines take."""
    settings = {name: value for name, value in given.items() if value is not None}
    if settings.pop("n", 1) != 1:
        raise RowError("Each row gets one answer, so n must be 1. For more, use --samples.")
    if "max_completion_tokens" in settings:
        settings["max_tokens"] = settings.pop("max_completion_tokens")
    if isinstance(settings.get("stop"), str):
        settings["stop"] = [settings["stop"]]
    if settings.get("top_k") == -1:  # vLLM's value for no limit
        settings["top_k"] = 0
    problem = sampling_problem(settings)
    if problem:
        raise RowError(problem)
    return settings


def _is_filled(value: Any) -> bool:
    is_nan = value != value
    return not (value is None or value == "" or is_nan)


def _filled_columns(source: Input, names: Collection[str]) -> list[str]:
    filled: set[str] = set()
    for line in source.lines():
        if len(filled) == len(names):
            break
        record = json.loads(line)
        filled.update(name for name in names if _is_filled(record.get(name)))
    return [name for name in names if name in filled]


def columns(source: Input, options: Options, in_prompt: Collection[str]) -> dict[str, str]:
    """The setting that each column gives. Only the user knows if `temperature` is one, or data."""
    if options.row_settings == "off":
        return {}
    keys = {name: key(name) for name in source.columns if name not in in_prompt}
    found = {name: _SETTING_BY_KEY[key] for name, key in keys.items() if key in _SETTING_BY_KEY}
    if options.raw or options.system_column:
        found = {name: setting for name, setting in found.items() if setting != SYSTEM}
    if options.row_settings == "on":
        return found
    filled = _filled_columns(source, found)
    is_harmless = not options.temperature and all(found[name] == "seed" for name in filled)
    if filled and not is_harmless:
        raise InputError(
            f"Rows of {source.path} have their own {listed(filled)}, which may be "
            "settings for the model, or data. To answer each row with its own settings, add "
            "--row-settings on. To only copy them to the output, add --row-settings off."
        )
    return {}


def _value(setting: str, cell: Any) -> Any:
    """In a CSV file every cell is text, and pandas writes whole numbers as 900.0 beside gaps."""
    value = cell
    if isinstance(cell, str) and (setting != "stop" or cell.startswith('["')):
        with suppress(ValueError, RecursionError):
            value = json.loads(cell)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def of_record(record: Record, setting_of: Mapping[str, str]) -> dict[str, Any]:
    """An empty cell leaves the command's setting as it is."""
    given = {}
    for column, setting in setting_of.items():
        if _is_filled(record.get(column)):
            if setting in given:
                raise RowError(f"This row gives {setting} in two columns. Empty one of them.")
            given[setting] = _value(setting, record[column])
    return checked(given)
