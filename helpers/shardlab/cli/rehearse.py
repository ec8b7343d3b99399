"""`shardlab rehearse`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from shardlab.cli import shared_options as shared
from shardlab.plumbing import paths
from shardlab.plumbing.options import REPEATED


def run(
    lessons: Annotated[
        Sequence[str],
        "numbers, such as 00 05 (default: the class's)",
        "LESSON",
        REPEATED,
    ] = (),
    *,
    site: shared.ClassSite = None,
    models: shared.StagedModels = None,
    folder: Annotated[
        Path | None, "a new one, for the report (default: rehearsal-DATE-TIME)", "DIR"
    ] = None,
    submit: Annotated[
        bool, "send the lessons' jobs to the real cluster, which costs GPU time"
    ] = False,
    minutes: Annotated[float, "stop a lesson after this long"] = 45,
) -> int:
    from shardlab.teaching import classroom, rehearsal

    folder = paths.typed_folder(folder or time.strftime("rehearsal-%Y%m%d-%H%M%S"))
    this_class = classroom.load(site, models)
    report = folder / "report.md"
    try:
        all_passed = rehearsal.rehearse(list(lessons), folder, this_class, submit, minutes)
    finally:
        if paths.exists(report):
            print(f"The report is {report}, and the lessons with their outputs are beside it.")
    return 0 if all_passed else 1
