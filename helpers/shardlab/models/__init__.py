"""The one place that decides what MODEL means: a path, a built-in name, or a Hub id."""

import functools
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardlab import InputError
from shardlab.models import built_in, headers, hub_caches, hub_client, revisions, thinking
from shardlab.models.counting import from_config
from shardlab.models.quantization import MODELOPT_FILE
from shardlab.models.shape import Shape
from shardlab.plumbing import paths
from shardlab.plumbing.suggestions import suggestion

LARGEST_CONFIG_BYTES = 16 * 2**20
_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)


@dataclass(frozen=True)
class Model:
    """A model as the user named it. With neither `config_file` nor `hub_id`, it is not known here.

    Such a name may still be a folder that only the compute nodes can see.
    """

    typed: str
    config_file: Path | None = None  # for a path that exists
    hub_id: str | None = None  # for a built-in name too, and for a folder in a Hub cache
    revision: str | None = None  # as the user asked for it

    @property
    def folder(self) -> Path | None:
        return self.config_file.parent if self.config_file else None

    @property
    def commit(self) -> str | None:
        """For a folder in a Hub cache, or a link to one, the commit whose files it holds."""
        if self.folder is None:
            return None
        snapshot = revisions.snapshot_of(os.path.realpath(self.folder))
        snapshot = snapshot or revisions.snapshot_of(self.folder.absolute().as_posix())
        return snapshot[1] if snapshot else None

    @property
    def name(self) -> str:
        """What an engine is given, wherever it starts: an absolute path, or a Hub id."""
        if self.config_file and self.config_file.suffix != ".json":  # weights in a single file
            return str(self.config_file.absolute())
        if self.folder:
            return str(self.folder.absolute())
        return self.hub_id or self.typed

    @property
    def lacks_owner(self) -> bool:
        """A few old Hub ids, such as gpt2, have no owner. Any other such name is a mistake."""
        return self.config_file is None and "/" not in self.name

    @property
    def needs_hub(self) -> bool:
        """Whether `shape` may fail without the Hub."""
        if self.config_file or self.hub_id is None or self.lacks_owner:
            return False
        if built_in.with_same_shape(self.hub_id) is None:
            return True
        return not self._is_default_branch and not revisions.is_full_commit(self.revision)

    @property
    def _is_default_branch(self) -> bool:
        return self.revision in (None, revisions.DEFAULT)

    @functools.cached_property
    def shape_is_assumed(self) -> bool:
        """Whether a built-in model's stored shape stands in for a commit that cannot be read here.

        A resumed job names its commit, and must get a plan on a login node with no network. A
        branch or a tag gets no such stand-in, as it often holds a quantized copy.
        """
        if self.config_file or not self.hub_id or not built_in.with_same_shape(self.hub_id):
            return False
        if not revisions.is_full_commit(self.revision):
            return False
        return hub_client.withholds_config(self.hub_id, self.revision, hub_caches.folders())

    @property
    def notes(self) -> list[str]:
        """What the reader of a plan should know about where the shape came from."""
        if not self.shape_is_assumed:
            return []
        return [
            f"The config of revision {self.revision} cannot be read here, "
            f"so the plan is for the default branch of {self.hub_id}."
        ]

    def not_found(self) -> InputError:
        """The error for a name that is no path here, no built-in name and no full Hub id."""
        if self.typed.startswith("~") and str(paths.user_path(self.typed)).startswith("~"):
            return InputError(f"{self.typed} starts with an unknown user's home. Write it in full.")
        if _looks_like_path(self.typed):
            return InputError(
                f"{self.typed} does not exist. Name a model's folder, its config.json or a Hub id."
            )
        if "/" in self.typed:
            return InputError(
                f"{self.typed[:200]!r} is neither an existing path nor a Hub id of the form "
                "owner/name."
            )
        hint = suggestion(self.typed, (model.split("/")[1] for model in built_in.MODELS))
        return InputError(
            f"Unknown model {self.typed[:200]!r}.{hint} "
            "Any other needs its Hub id (owner/name) or its path."
        )

    @functools.cached_property
    def shape(self) -> Shape:
        """Read once. It needs the network only for a revision that is not built in or cached."""
        if self.config_file:
            config = _read_config(self.config_file)
            if self.config_file.name != "config.json":  # a loose config, not the folder's own
                return from_config(self.typed, config)
            folder = self.config_file.parent
            return from_config(
                self.typed,
                config,
                lambda: headers.in_folder(folder),
                lambda: _optional_json(folder / MODELOPT_FILE),
            )
        if not self.hub_id or self.lacks_owner:
            raise self.not_found()
        stored = built_in.with_same_shape(self.hub_id)
        if stored and (self._is_default_branch or self.shape_is_assumed):
            return from_config(self.hub_id, stored)
        return _shape_on_hub(self.hub_id, self.revision)

    def config(self, ask_hub: bool) -> dict[str, Any]:
        """Its config.json, or else the built-in one. It is empty if neither can be had."""
        if self.config_file:
            return _read_config(self.config_file)
        if not self.hub_id or self.lacks_owner:
            return {}
        stored = built_in.with_same_shape(self.hub_id) or {}
        if not (ask_hub and self.needs_hub):
            return stored
        caches = hub_caches.folders()
        if hub_client.withholds_config(self.hub_id, self.revision, caches):
            return stored
        return _read_config(hub_client.config_file(self.hub_id, self.revision, caches))

    def _tokenizer_config(self) -> dict[str, Any]:
        """Empty unless the model is a folder that has one."""
        if self.folder is None:
            return {}
        return _optional_json(self.folder / "tokenizer_config.json")

    def _chat_template(self) -> str:
        if self.folder and paths.exists(self.folder / "chat_template.jinja"):
            file = self.folder / "chat_template.jinja"
            content = paths.small_file(file, LARGEST_CONFIG_BYTES, "Download it again.")
            return content.decode(errors="replace")
        return str(self._tokenizer_config().get("chat_template") or "")

    @property
    def reasoning_parser(self) -> str | None:
        """vLLM's name for the way in which the model marks its thinking, if it thinks."""
        name = self.hub_id or Path(self.name).name
        if self.config_file and self.config_file.name != "config.json":
            name = self.config_file.stem
        return thinking.parser(self.shape.family, name, self._chat_template())

    @property
    def has_own_code(self) -> bool:
        """Whether loading it runs Python code from its repository."""
        return self.shape.has_own_code or bool(self._tokenizer_config().get("auto_map"))


def _looks_like_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.endswith(".json")


def _read_config(path: Path) -> dict[str, Any]:
    way_out = "Name the model's config.json, or the folder with one."
    content = paths.small_file(path, LARGEST_CONFIG_BYTES, way_out)
    try:
        config = json.loads(content)  # json reads bytes in UTF-8, -16 and -32, with or without BOM
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Correct it, or download it again."
        ) from error
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no JSON object. {way_out}")
    return config


def _optional_json(path: Path | None) -> dict[str, Any]:
    return _read_config(path) if path and paths.exists(path) else {}


def _shape_on_hub(hub_id: str, revision: str | None) -> Shape:
    caches = hub_caches.folders()
    return from_config(
        hub_id,
        _read_config(hub_client.config_file(hub_id, revision, caches)),
        lambda: headers.on_hub(hub_id, revision, caches),
        lambda: _optional_json(hub_client.optional_file(hub_id, MODELOPT_FILE, revision, caches)),
    )


def _named(typed: str) -> Model:
    if not typed.strip() or typed.startswith("-") or not typed.isprintable():
        raise InputError(f"{typed[:200]!r} cannot be a model's name. Give a Hub id or a folder.")
    path = paths.user_path(typed)
    if paths.exists(path):
        config_file = path / "config.json" if path.is_dir() else path
        snapshot = revisions.snapshot_of(config_file.parent.absolute().as_posix())
        hub_id = snapshot[0] if snapshot else None
        return Model(typed, config_file, hub_id)
    known = built_in.lookup(typed)
    if known:
        return Model(typed, hub_id=known)
    if _HUB_ID.fullmatch(typed) and not _looks_like_path(typed):
        return Model(typed, hub_id=typed)
    return Model(typed)


def _folder_holds(model: Model, revision: str) -> bool:
    """Whether the model's folder, which only the compute nodes may see, is that very revision."""
    path = os.path.realpath(model.folder) if model.folder else model.typed
    snapshot = revisions.snapshot_of(path)
    commit = snapshot[1] if snapshot else model.commit
    if commit is None:
        return False
    if revision == commit or revisions.abbreviates(revision, commit):
        return True
    return snapshot is not None and revisions.commit_in(Path(path).parents[1], revision) == commit


def resolve(model: str | os.PathLike[str], revision: str | None = None) -> Model:
    """A path that exists comes first, then a built-in name, then a Hub id. Needs no network.

    `revision` is a branch, a tag or a commit on the Hub.
    """
    named = _named(os.fspath(model))
    if revision is None:
        return named
    revisions.check(revision)
    is_path = named.folder is not None or named.hub_id is None
    if is_path and not _folder_holds(named, revision):
        raise InputError(
            f"--revision {revision} chooses among a model's versions on the Hub, but "
            f"{named.typed[:200]} is a path. Leave out --revision, or give the Hub id (owner/name)."
        )
    return replace(named, revision=revision)


def describe(model: str | os.PathLike[str]) -> Shape:
    """The sizes of a model. No weights are read.

    Args:
        model: A model's folder or its config.json, a name from `MODELS`, or a Hub id. Only a Hub
            id that is neither built in nor cached needs the network.

    Raises:
        InputError: The model is not found, or the planner cannot count it.
    """
    return resolve(model).shape
