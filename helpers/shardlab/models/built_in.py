"""The built-in names: popular models whose plans need no token and no network."""

import re
import tomllib
from pathlib import Path
from typing import Any


def _over(base: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    merged = base | table
    for key in base.keys() & table.keys():
        if isinstance(table[key], dict):
            merged[key] = _over(base[key], table[key])
    return merged


def _read() -> dict[str, dict[str, Any]]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    configs: dict[str, dict[str, Any]] = {}
    for model, table in tables.items():
        base = configs[table.pop("like")] if "like" in table else {"dtype": "bfloat16"}
        configs[model] = _over(base, table)
    return configs


CONFIGS = _read()
MODELS = tuple(CONFIGS)


def _key(name: str) -> str:
    return name.lower().replace("-", "")


def built_in_config(model: str) -> dict[str, Any]:
    """The sizes of one of MODELS, under the names that its config.json has for them."""
    return dict(CONFIGS[model])


def lookup(name: str) -> str | None:
    """The built-in id for `name`. The owner, Instruct and any version or date are optional."""
    for model in CONFIGS:
        without_owner = model.split("/")[1]
        without_maker = re.sub("^(Meta|NVIDIA)-", "", without_owner)
        without_version = re.sub(r"-(v0\.1|\d{4}|BF16)$", "", without_maker)
        without_instruct = [
            re.sub(r"-(instruct|it)\b", "", spelling, flags=re.IGNORECASE)
            for spelling in (without_maker, without_version)
        ]
        spellings = (model, without_owner, without_maker, without_version, *without_instruct)
        if any(_key(name) == _key(spelling) for spelling in spellings):
            return model
    return None


def with_same_shape(hub_id: str) -> dict[str, Any] | None:
    """The built-in config for a Hub id. Each of Meta's base models has its instruct model's."""
    known = lookup(hub_id) or lookup(hub_id.removeprefix("meta-llama/"))
    return CONFIGS[known] if known else None
