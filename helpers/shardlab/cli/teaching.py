"""`shardlab fetch`, `kernel` and `rehearse`."""

import shlex
import sys
import time
from pathlib import Path

from shardlab import InputError
from shardlab.cli.common import Commands, Parser, revision_option
from shardlab.plumbing import paths


def _warn_if_learners_cannot_read(path: Path) -> None:
    from shardlab.teaching import staging

    warning = staging.access_warning(path)
    if warning:
        print(f"Note: {warning}", file=sys.stderr)


def _fetch_for_oneself(models: list[str], for_gpu: bool, revision: str | None) -> None:
    from shardlab import hub

    for model in models or hub.needed(for_gpu):
        print(f"{model} is in {hub.fetch(model, revision=revision)}")


def _fetch_for_a_class(
    models: list[str], into: str | None, site: str | None, revision: str | None
) -> None:
    from shardlab import hub
    from shardlab.teaching import classroom, staging

    shared_folder = classroom.load(site, models=into).models
    if shared_folder is None:
        raise InputError(
            'The site file names no shared folder. Add models = "DIR" to it, or give --into.'
        )
    for model in models or hub.for_a_class(site):
        print(f"{model} is in {staging.stage(model, shared_folder, revision)}")
    _warn_if_learners_cannot_read(shared_folder)


def _fetch(
    models: list[str], for_gpu: bool, into: str | None, site: str | None, revision: str | None
) -> None:
    if revision is not None and len(models) != 1:
        raise InputError(
            "A revision belongs to one model. Name exactly one: shardlab fetch MODEL --revision REV"
        )
    if site or into:
        _fetch_for_a_class(models, into, site, revision)
    else:
        _fetch_for_oneself(models, for_gpu, revision)


def _kernel(
    site: str | None,
    models: str | None,
    scratch: str | None,
    modules: list[str],
    prefix: Path | None,
) -> None:
    from shardlab.teaching import classroom, kernel

    if prefix:
        prefix = paths.typed_folder(prefix)
    folder = kernel.folder_for(prefix)
    this_class = classroom.load(site, models, scratch)
    kernel.write(folder, this_class, modules, for_everyone=prefix is not None)

    script = shlex.quote(str(folder / "environment.sh"))
    print(
        f"The kernel {kernel.NAME} is in {folder}. "
        "Reload Jupyter's page, and the lessons will use it."
    )
    print(f"For the same in a terminal: source {script}")
    if prefix:
        _warn_if_learners_cannot_read(Path(sys.executable))
        _warn_if_learners_cannot_read(folder)
        if this_class.own_site_file:
            _warn_if_learners_cannot_read(this_class.own_site_file)


def _rehearse(
    lessons: list[str],
    site: str | None,
    models: str | None,
    folder: Path | None,
    submit: bool,
    minutes: float,
) -> int:
    from shardlab.teaching import classroom, rehearsal

    folder = paths.typed_folder(folder or time.strftime("rehearsal-%Y%m%d-%H%M%S"))
    this_class = classroom.load(site, models)
    report = folder / "report.md"
    try:
        all_passed = rehearsal.rehearse(lessons, folder, this_class, submit, minutes)
    finally:
        if paths.exists(report):
            print(f"The report is {report}, and the lessons with their outputs are beside it.")
    return 0 if all_passed else 1


def _add_fetch(commands: Commands) -> None:
    parser = commands.add_parser("fetch", help="download models, for working offline")
    parser.set_defaults(run=_fetch)
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="Hub ids, or built-in names such as Qwen3-8B (default: those of lessons 00 to 11)",
    )
    revision_option(parser.add_argument)
    parser.add_argument(
        "--for-gpu", action="store_true", help="also the larger model that the lessons use on GPUs"
    )
    parser.add_argument(
        "--into", metavar="DIR", help="a folder that a class can read, in place of your own cache"
    )
    parser.add_argument(
        "--site", metavar="NAME", help="take that folder and the larger model from a site file"
    )


def _add_classroom_options(parser: Parser) -> None:
    parser.add_argument(
        "--site",
        metavar="NAME",
        help="for its modules, folders and model (default: $SHARDLAB_SITE)",
    )
    parser.add_argument(
        "--models", metavar="DIR", help="work offline, from a folder made by shardlab fetch --into"
    )


def _add_kernel(commands: Commands) -> None:
    parser = commands.add_parser(
        "kernel", help="register the course's environment with a JupyterHub"
    )
    parser.set_defaults(run=_kernel)
    _add_classroom_options(parser)
    parser.add_argument(
        "--scratch",
        metavar="DIR",
        help="for each user's caches; $USER, in single quotes, is filled in later",
    )
    parser.add_argument(
        "--module",
        dest="modules",
        action="append",
        default=[],
        metavar="NAME",
        help="default: those loaded now",
    )
    parser.add_argument(
        "--prefix",
        type=Path,
        metavar="DIR",
        help="the hub's environment, or /usr/local: for all its users",
    )


def _add_rehearse(commands: Commands) -> None:
    parser = commands.add_parser("rehearse", help="run the lessons here, and write a report")
    parser.set_defaults(run=_rehearse)
    _add_classroom_options(parser)
    parser.add_argument(
        "lessons", nargs="*", metavar="LESSON", help="numbers, such as 00 05 (default: all)"
    )
    parser.add_argument(
        "--folder",
        type=Path,
        metavar="DIR",
        help="a new one, for the report (default: rehearsal-DATE-TIME)",
    )
    parser.add_argument(
        "--submit",
        action="store_true",
        help="send the lessons' jobs to the real cluster, which costs GPU time",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=45,
        metavar="N",
        help="stop a lesson after this long (default: 45)",
    )


def add_to(commands: Commands) -> None:
    _add_fetch(commands)
    _add_kernel(commands)
    _add_rehearse(commands)
