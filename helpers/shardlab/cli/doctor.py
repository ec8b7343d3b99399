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
    timeout: Annotated[float, "for all checks", "SECONDS"] = 5,
    json: shared.Json = False,
) -> None:
    from shardlab import doctor

    report = doctor.examine(models, timeout)
    print(dumps(asdict(report), indent=2) if json else report)
