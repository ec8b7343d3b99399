"""A config's fields, checked, and with the defaults that transformers would fill in."""

import copy
from collections.abc import Mapping
from typing import Any

from shardlab import InputError
from shardlab.models.families import FAMILIES, UNKNOWN

# A config nested in another is saved without the fields that equal its class's defaults.
_NESTED_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_attention_heads": 32,
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
    },
    "mistral": {
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 32000,
        "max_position_embeddings": 131072,
    },
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
    },
}
_OTHER_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "ffn_hidden_size": "intermediate_size",
    "num_experts": "n_routed_experts",
    "num_local_experts": "n_routed_experts",
    "_sliding_window_pattern": "sliding_window_pattern",
}
_LARGEST_NUMBER = 2**31 - 1


def is_positive_int(value: object) -> bool:
    return type(value) is int and value > 0  # `isinstance` would accept True


class Config:
    """The config of the model `name`, under one set of names. It remembers what was read of it.

    A `nested` one is the text_config of another.
    """

    def __init__(self, name: str, values: object, nested: bool = False) -> None:
        if not isinstance(values, Mapping) or not isinstance(values.get("model_type"), str):
            raise InputError(
                f"The config of {name} has no model_type. "
                "Name a config.json in transformers' format."
            )
        self.name = name
        self.model_type: str = values["model_type"]
        self.family = FAMILIES.get(self.model_type, UNKNOWN)
        self._read = {"model_type"}

        renames = {**_OTHER_NAMES, **self.family.renames}
        self._given: dict[str, Any] = {}
        self._their_names = {ours: theirs for theirs, ours in self.family.renames.items()}
        for key, value in values.items():
            ours = renames.get(str(key), str(key))
            if self._given.get(ours) is None:
                self._given[ours] = value
                self._their_names[ours] = key
        nested_defaults = _NESTED_DEFAULTS.get(self.model_type, {}) if nested else {}
        self._values = {**self.family.fields, **nested_defaults, **self._given}

    def with_values(self, changes: Mapping[str, Any]) -> "Config":
        """The config of one layer. Whatever is read of it counts as read of this one."""
        changed = copy.copy(self)
        changed._values = {**self._values, **changes}
        return changed

    def get(self, key: str) -> Any:
        self._read.add(key)
        return self._values.get(key)

    def has(self, key: str) -> bool:
        """Whether the family has this optional field."""
        return key in self.family.fields

    def option(self, key: str) -> Any:
        """The value of an optional field. It is None, and stays unread, in a family without it."""
        return self.get(key) if self.has(key) else None

    def unread(self) -> dict[str, Any]:
        """The fields of the file that nobody has asked for, under their names in the file."""
        unread = {key: value for key, value in self._given.items() if key not in self._read}
        return {self._their_names[key]: value for key, value in unread.items()}

    def wrong(self, key: str, needed: str) -> InputError:
        value = self.get(key)
        found = "missing" if value is None else repr(value)[:200]
        return InputError(
            f"The config of {self.name} needs {needed} as {self._their_names.get(key, key)}, "
            f"but it is {found}. Correct the file."
        )

    def number(self, key: str, default: int | None = None) -> int:
        """A positive whole number. With a default, the field may also be missing, null or 0."""
        value = self.get(key)
        if value in (None, 0) and default is not None:
            return default
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not is_positive_int(value) or value > _LARGEST_NUMBER:
            raise self.wrong(key, "a positive whole number")
        return int(value)

    def optional_number(self, key: str, default: int = 0) -> int:
        return self.number(key, default) if self.has(key) else default

    def items(self, key: str) -> list[Any]:
        """A list, which is empty if the field is missing or null."""
        value = self.get(key) or []
        if not isinstance(value, list):
            raise self.wrong(key, "a list")
        return value

    def optional_items(self, key: str) -> list[Any]:
        return self.items(key) if self.has(key) else []

    def part(self, key: str) -> "Config":
        """A JSON object inside this config, whose fields are checked in the same way."""
        return Config(self.name, {**self.table(key), "model_type": key})

    def table(self, key: str) -> Mapping[str, Any]:
        """A JSON object, which is empty if the field is missing or null."""
        value = self.get(key) or {}
        if not isinstance(value, Mapping):
            raise self.wrong(key, "an object")
        return value
