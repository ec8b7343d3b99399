"""`shardlab doctor`."""

import dataclasses
import json

from shardlab.cli.common import Commands


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor", help="check this machine for trouble; the report is safe to share"
    )
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="Hub ids, built-in names or folders to check, beside the lessons' models",
    )
    parser.add_argument(
        "--timeout", type=float, default=5, metavar="SECONDS", help="for all checks (default: 5)"
    )
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    parser.set_defaults(run=_doctor)


def _doctor(models: list[str], timeout: float, as_json: bool) -> None:
    from shardlab import doctor

    report = doctor.examine(models, timeout)
    if as_json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        print(report)
