"""Whether a model's files are on this machine, and whole."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from shardlab.models import Model, hub_caches, hub_client

# Nearly every model has these beside its weights. Without one, a download may have been cut short.
USUAL_FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json")

# Any one of these holds a tokenizer's vocabulary. The job scripts have the same list.
_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.model.v*", "*.tiktoken")

State = Literal["whole", "incomplete", "not cached", "unreadable", "not found"]


def _holds(folder: Path, *patterns: str) -> bool:
    """Whether a file matches. A dangling link does not."""
    return any(file.exists() for pattern in patterns for file in folder.glob(pattern))


def _missing_weights(folder: Path) -> str | None:
    index = folder / "model.safetensors.index.json"
    if _holds(folder, "consolidated*.safetensors"):  # Mistral's own format, which vLLM prefers
        return None
    if index.exists():
        try:
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
        except (ValueError, KeyError):
            return index.name
        return min((name for name in shards if not (folder / name).exists()), default=None)
    if _holds(folder, "*-of-[0-9]*.safetensors"):
        return index.name
    return None if _holds(folder, "*.safetensors") else "model.safetensors"


def missing_file(folder: Path) -> str | None:
    """A file that the model in `folder` needs and lacks: its config, weights or tokenizer."""
    if not _holds(folder, "config.json", "params.json"):
        return "config.json"
    missing = _missing_weights(folder)
    if missing is None and not _holds(folder, *_VOCABULARIES):
        return "tokenizer.json"
    return missing


def whole_copy(
    hub_id: str,
    cache: Path | None = None,
    also: Iterable[str] = USUAL_FILES,
    revision: str | None = None,
) -> Path | None:
    """A cached folder with the config, all the weights, a tokenizer and the files `also`.

    Without `cache`, this looks in the user's cache and in the class's shared folder.
    """
    for place in [cache] if cache else hub_caches.folders():
        config = hub_client.cached_file(hub_id, "config.json", place, revision)
        if config is None:
            continue
        folder = config.parent
        if not missing_file(folder) and all((folder / name).exists() for name in also):
            return folder
    return None


def _readable(folder: Path) -> State:
    if all(os.access(file, os.R_OK) for file in folder.iterdir()):
        return "whole"
    return "unreadable"


def _state_of_folder(folder: Path) -> State:
    if not os.access(folder, os.R_OK | os.X_OK):
        return "unreadable"
    return "incomplete" if missing_file(folder) else _readable(folder)


def _state_in_caches(hub_id: str, revision: str | None) -> State:
    from huggingface_hub import errors
    from huggingface_hub.file_download import repo_folder_name

    try:
        folder = whole_copy(hub_id, also=["tokenizer_config.json"], revision=revision)
    except errors.HFValidationError:
        return "not found"
    if folder:
        return _readable(folder)
    repository = repo_folder_name(repo_id=hub_id, repo_type="model")
    if any((cache / repository).exists() for cache in hub_caches.folders()):
        return "incomplete"
    return "not cached"


def state(model: Model) -> State:
    """Whether the model can be loaded with no network. "not found" is for a meaningless name."""
    try:
        if model.folder:
            return _state_of_folder(model.folder)
        if model.hub_id:
            return _state_in_caches(model.hub_id, model.revision)
    except PermissionError:
        return "unreadable"
    return "not found"


def weight_bytes(folder: Path) -> int:
    """The size of the weights as they are stored. Mistral's own format is a second copy."""
    paths = list(folder.glob("consolidated*.safetensors")) or folder.glob("*.safetensors")
    return sum(path.stat().st_size for path in paths)
