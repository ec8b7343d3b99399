"""Models on the Hugging Face Hub: which ones the lessons use, and fetching them once."""

import os
from collections.abc import Iterable
from pathlib import Path

from shardlab import InputError, models
from shardlab.models import files, hub_client

__all__ = ["GPU_MODEL", "SMALL_MODEL", "VISION_MODEL", "fetch", "larger_model"]

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPU_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
EXPERT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"  # 2.5 GiB, for lessons 12 and 16
SPLIT_MODEL = "distilbert/distilgpt2"  # it allows TP 2, for lesson 14 alone
COMPARED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # for lesson 17 alone


def fetch(model: str, cache: Path | None = None, revision: str | None = None) -> Path:
    """The folder that holds a model, which is downloaded first if the cache lacks any of it.

    This is the Hub's `snapshot_download` with three changes. It leaves out second copies of the
    weights, it never asks the network for a model that is here whole, and its errors say what
    to do.

    Args:
        model: A Hub id, a built-in name or a path.
        cache: The folder to download into. The default is the Hub's usual cache.
        revision: A branch, a tag or a commit. The default is main.
    """
    resolved = models.resolve(model, revision)
    if resolved.folder:
        return resolved.folder
    if resolved.hub_id is None:
        raise resolved.not_found()
    try:
        with hub_client.explained(resolved.hub_id, cache, revision):
            folder = files.whole_copy(resolved.hub_id, cache, revision=revision)
        return folder or _download(resolved.hub_id, cache, revision)
    except InputError as error:
        if resolved.lacks_owner and not hub_client.lacks_revision(error):
            raise resolved.not_found() from error
        raise


def _download(hub_id: str, cache: Path | None, revision: str | None) -> Path:
    folder = hub_client.download(hub_id, cache, revision)
    missing = files.missing_file(folder)
    if missing is None:
        return folder
    if not hub_client.reachable():  # the library has returned what an earlier download left
        raise hub_client.out_of_reach(hub_id, cache, revision)
    name = hub_client.label(hub_id, revision)
    if missing == "model.safetensors":
        raise InputError(f"{name} has no safetensors weights. Choose a repository that has.")
    raise InputError(f"{name} has no {missing}. Choose a repository with the whole model.")


def larger_model(site: str | None = None) -> str:
    """The lessons' model on GPUs: $SHARDLAB_MODEL, else the site's `lesson_model`, else ours.

    Args:
        site: A site's name or file. The default is $SHARDLAB_SITE.
    """
    from shardlab import sites  # slow to import

    return os.environ.get("SHARDLAB_MODEL") or sites.chosen(site).lesson_model or GPU_MODEL


def of_lessons(numbers: Iterable[str], site: str | None = None) -> list[str]:
    """Every model that these lessons load, on a CPU or on GPUs."""
    usual = [SMALL_MODEL, larger_model(site)]
    unusual = {
        "04": [*usual, VISION_MODEL],
        "12": [EXPERT_MODEL],
        "13": [],
        "14": [*usual, SPLIT_MODEL],
        "16": [*usual, EXPERT_MODEL],
        "17": [SMALL_MODEL, COMPARED_MODEL],
    }
    return list(dict.fromkeys(name for number in numbers for name in unusual.get(number, usual)))


def needed(on_gpu: bool) -> list[str]:
    """The models that set-up fetches. If $SHARDLAB_SITE lists lessons, only those they load.

    The larger model is included only on a GPU, or if $SHARDLAB_MODEL is set.
    """
    from shardlab import sites

    names = [SMALL_MODEL, VISION_MODEL]
    if on_gpu or os.environ.get("SHARDLAB_MODEL"):
        names.append(larger_model())
    of_class = sites.chosen().lessons if os.environ.get("SHARDLAB_SITE") else ()
    if of_class:
        names = [name for name in names if name in of_lessons(of_class)]
    return list(dict.fromkeys(names))
