"""Whether the named models and the lessons' models can be loaded without a network."""

import importlib
from collections.abc import Iterator

from huggingface_hub import constants

from shardlab import InputError, hub
from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import torch_build
from shardlab.doctor.report import Result
from shardlab.models import Model, files, resolve

# `files.state` imports this slow module on first use, which must not use up the probes' time.
importlib.import_module("huggingface_hub.file_download")


def resolved(name: str) -> Model:
    """The model of that name. An impossible name is for the report, so it raises nothing."""
    try:
        return resolve(name)
    except InputError:
        return Model(name)


def _lesson_models() -> list[str]:
    return hub.needed(on_gpu=torch_build().for_gpus)


def _needed(examination: Examination) -> list[Model]:
    """The named models, or the lessons' if the user named none."""
    return [resolved(name) for name in examination.models or _lesson_models()]


def any_missing(examination: Examination) -> bool:
    return any(files.state(model) != "whole" for model in _needed(examination))


def _label(model: Model) -> str:
    """A folder as the user wrote it, and any other model by its full Hub id."""
    return model.typed if model.folder else model.name


def presence(examination: Examination) -> Iterator[Result]:
    needed = [_label(model) for model in _needed(examination)]
    models = {}
    for name in [*examination.models, *_lesson_models()]:
        model = resolved(name)
        models[_label(model)] = model
    states = {label: files.state(model) for label, model in models.items()}

    whole = [label for label, state in states.items() if state == "whole"]
    if whole:
        yield Result("ok", f"Ready for offline use: {', '.join(whole)}.")
    for label, state in states.items():
        if state != "whole":
            yield _not_whole(models[label], state, is_needed=label in needed)
    for name in examination.models:
        exact = _label(resolved(name))
        if name != exact and name.lower() == exact.lower():
            found = f"{name} is spelled {exact}. The cache has a model only under its exact name."
            yield Result("problem", found, "Use that spelling in your scripts.")


def _not_whole(model: Model, state: files.State, is_needed: bool) -> Result:
    label = _label(model)
    if state == "unreadable":
        found = f"{label} has files that you may not read."
        return Result("problem", found, "Have their owner run `chmod -R a+rX` on them.")
    if state == "not found":
        found = f"{label} is neither a path nor a Hub id."
        return Result("problem", found, "Give a folder, or an id like owner/name.")
    if model.folder:
        found = f"{label} lacks config.json or safetensors weights."
        return Result("problem", found, "Name the folder that has both.")
    if constants.HF_HUB_OFFLINE:
        found = f"{label} is {state}, and HF_HUB_OFFLINE is set."
        fix = f"On a node with a network, run `HF_HUB_OFFLINE=0 shardlab fetch {label}`."
        return Result("problem" if is_needed else "note", found, fix)
    found = f"{label} is {state}, so it needs a network."
    return Result("note", found, f"On a node with a network, run `shardlab fetch {label}`.")
