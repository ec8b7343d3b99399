"""The built-in names: popular models whose plans need no token and no network."""

import re
from typing import Any

from shardlab.models import classic_models, recent_models

CONFIGS = classic_models.CONFIGS | recent_models.CONFIGS
MODELS = tuple(CONFIGS)


def _key(name: str) -> str:
    return name.lower().replace("-", "")


def built_in_config(model: str) -> dict[str, Any]:
    """The sizes of one of MODELS, under the names that its config.json has for them."""
    return dict(CONFIGS[model])


def lookup(name: str) -> str | None:
    """The catalogue's id for `name`. The owner, Instruct and any version or date are optional."""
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
