"""`shardlab kernel`."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from shardlab.cli import shared_options as shared
from shardlab.cli.learner_access import warn_if_learners_cannot_read
from shardlab.plumbing import paths
from shardlab.plumbing.options import REPEATED

EPILOG = (
    "The kernel keeps this shell's modules and cache variables, but no token, in its "
    "environment.sh. Source that file for the same settings in a terminal. "
    "If you edit it and register again, your version is kept as environment.sh.previous."
)


def run(
    *,
    site: shared.ClassSite = None,
    models: shared.StagedModels = None,
    scratch: Annotated[
        str | None, "for each user's caches; $USER, in single quotes, is filled in later", "DIR"
    ] = None,
    module: Annotated[Sequence[str], "default: those loaded now", REPEATED] = (),
    prefix: Annotated[
        Path | None, "the hub's environment, or /usr/local: for all its users", "DIR"
    ] = None,
) -> None:
    from shardlab.teaching import classroom, kernel

    if prefix:
        prefix = paths.typed_folder(prefix)
    folder = kernel.folder_for(prefix)
    this_class = classroom.load(site, models, scratch)
    kernel.write(folder, this_class, list(module), for_everyone=prefix is not None)

    script = shlex.quote(str(folder / "environment.sh"))
    print(
        f"The kernel {kernel.NAME} is in {folder}. "
        "Reload Jupyter's page, and the lessons will use it."
    )
    print(f"For the same in a terminal: source {script}")
    if prefix:
        warn_if_learners_cannot_read(Path(sys.executable))
        warn_if_learners_cannot_read(folder)
        if this_class.own_site_file:
            warn_if_learners_cannot_read(this_class.own_site_file)
