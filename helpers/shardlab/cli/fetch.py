"""`shardlab fetch`."""

from collections.abc import Sequence
from typing import Annotated

from shardlab import InputError
from shardlab.cli.learner_access import warn_if_learners_cannot_read
from shardlab.plumbing.options import REPEATED, Revision


def run(
    models: Annotated[
        Sequence[str],
        "Hub ids, or built-in names such as Qwen3-8B (default: those of lessons 00 to 11)",
        "MODEL",
        REPEATED,
    ] = (),
    *,
    revision: Revision = None,
    for_gpu: Annotated[bool, "also the larger model that the lessons use on GPUs"] = False,
    into: Annotated[
        str | None, "a folder that a class can read, in place of your own cache", "DIR"
    ] = None,
    site: Annotated[str | None, "a class's site file: stage what its lessons need"] = None,
) -> None:
    if revision is not None and len(models) != 1:
        raise InputError(
            "A revision belongs to one model. Name exactly one: shardlab fetch MODEL --revision REV"
        )
    if site or into:
        _fetch_for_a_class(models, into, site, revision)
    else:
        _fetch_for_oneself(models, for_gpu, revision)


def _fetch_for_oneself(models: Sequence[str], for_gpu: bool, revision: str | None) -> None:
    from shardlab import hub

    for model in models or hub.needed(for_gpu):
        print(f"{model} is in {hub.fetch(model, revision=revision)}")


def _fetch_for_a_class(
    models: Sequence[str], into: str | None, site: str | None, revision: str | None
) -> None:
    from shardlab.sites import progress_folder
    from shardlab.teaching import classroom, progress, selection, staging

    this_class = classroom.load(site, models=into)
    lines_folder = progress_folder.of(this_class.site)
    if lines_folder:
        progress.prepare(lines_folder)
        print(f"The class's progress goes to {lines_folder}")
    shared_folder = this_class.models
    if shared_folder is None:
        raise InputError(
            'The site file names no shared folder. Add models = "DIR" to it, or give --into.'
        )
    for model in models or selection.models(this_class.edition.lessons, site):
        print(f"{model} is in {staging.stage(model, shared_folder, revision)}")
    warn_if_learners_cannot_read(shared_folder)
