"""`shardlab explain`."""

import json
import sys
from dataclasses import asdict

from shardlab.cli.common import Commands


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("explain", help="say why a job failed or is slow, from its log")
    parser.add_argument(
        "log", metavar="LOG", help="a job's log or a traceback, also gzipped; - for standard input"
    )
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="print the findings as JSON"
    )
    parser.set_defaults(run=_explain)


def _explain(log: str, as_json: bool) -> None:
    from shardlab.diagnosis import explain

    findings = explain(log)
    if as_json:
        text = json.dumps(
            {
                "findings": [asdict(finding) for finding in findings],
                "warnings": [asdict(warning) for warning in findings.warnings],
            }
        )
    else:
        text = str(findings)
    sys.stdout.write(f"{text}\n")  # in one write, so that `| head` cannot interrupt it
