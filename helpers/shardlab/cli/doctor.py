"""`shardlab doctor`."""

from collections.abc import Sequence
from dataclasses import asdict
from json import dumps
from typing import Annotated

from shardlab.cli import shared_options as shared
from shardlab.plumbing.options import REPEATED


def run(
    models: Annotated[
        Sequence[str],
        "Hub ids, built-in names or folders to check, beside the lessons' models",
        "MODEL",
        REPEATED,
    ] = (),
    *,
    site: Annotated[str | None, "check what a learner of this site file's class will meet"] = None,
    timeout: Annotated[
        float | None, "for all checks (default: 5, or 120 with --site)", "SECONDS"
    ] = None,
    json: shared.Json = False,
) -> None:
    from shardlab import doctor

    if site:
        from shardlab.teaching import classroom, readiness

        timeout_s = readiness.TIMEOUT_S if timeout is None else timeout
        report = readiness.examine_class_and_machine(classroom.load(site), models, timeout_s)
    else:
        report = doctor.examine(models) if timeout is None else doctor.examine(models, timeout)
    print(dumps(asdict(report), indent=2) if json else report)
