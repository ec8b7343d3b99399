"""Slurm's time limits."""

import re

from shardlab import InputError

_TIME_LIMIT = re.compile(r"(?:(?P<days>\d{1,4})-)?(?P<clock>\d{1,6}(?::\d{1,2}){0,2})", re.ASCII)
# Each unit in minutes.
_DAY = 1440
_HOUR = 60
_MINUTE = 1
_SECOND = 1 / 60


def minutes(time: str) -> float:
    """The minutes of a time limit in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    total = 0.0
    found = _TIME_LIMIT.fullmatch(time)
    if found:
        numbers = found["clock"].split(":")
        units = [_HOUR, _MINUTE, _SECOND]
        if found["days"]:
            total += int(found["days"]) * _DAY
        elif len(numbers) < len(units):
            units = [_MINUTE, _SECOND]
        for number, unit in zip(numbers, units, strict=False):
            total += int(number) * unit
    if not total:
        raise InputError(
            f"{time!r} is not a valid time limit. "
            "Write minutes (90), HH:MM:SS (01:30:00) or D-HH:MM:SS."
        )
    return total
