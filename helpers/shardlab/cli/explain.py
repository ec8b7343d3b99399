"""`shardlab explain`."""

import sys
from dataclasses import asdict
from json import dumps
from typing import Annotated

from shardlab.cli import shared_options as shared


def run(
    log: Annotated[str, "a job's log or a traceback, also gzipped; - for standard input", "LOG"],
    *,
    json: shared.Json = False,
) -> None:
    from shardlab.diagnosis import explain

    findings = explain(log)
    if json:
        text = dumps(
            {
                "findings": [asdict(finding) for finding in findings],
                "warnings": [asdict(warning) for warning in findings.warnings],
            }
        )
    else:
        text = str(findings)
    sys.stdout.write(f"{text}\n")  # in one write, so that `| head` cannot interrupt it
