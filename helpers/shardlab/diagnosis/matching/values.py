"""The values that fill in an entry: a line's own words, and what is calculated from its numbers."""

import re

from shardlab.diagnosis.catalogue import Entry
from shardlab.diagnosis.matching.packages import packages_in
from shardlab.diagnosis.reading.lines import Line
from shardlab.plumbing.secrets import redact

_SIZE = r"(\d{1,6}(?:\.\d{1,3})?) (GiB|MiB|KiB|bytes)"
_GIB_PER_UNIT = {"GiB": 1, "MiB": 2**-10, "KiB": 2**-20, "bytes": 2**-30}
_MAX_TENSOR_PARALLEL = 64
# CUDA itself holds memory that PyTorch does not count. Only more than both limits is suspicious.
_MAX_OVERHEAD_GIB = 2.5
_MAX_OVERHEAD_SHARE = 0.2


def _gib(pattern: str, text: str) -> float | None:
    """The size that the text has in place of the pattern's `#`."""
    match = re.search(pattern.replace("#", _SIZE), text)
    if match is None:
        return None
    number, unit = match.groups()
    return float(number) * _GIB_PER_UNIT[unit]


def _own_gib(text: str) -> float | None:
    """The memory of the process that failed. Each version of PyTorch words this differently."""
    own = _gib("this process has #", text) or _gib("# reserved in total", text)
    if own is not None:
        return own
    allocated = _gib("# is allocated by PyTorch", text)
    if allocated is None:
        return None
    reserved = _gib("# is reserved by PyTorch", text) or 0
    return allocated + reserved


def _gib_held_by_others(text: str) -> float:
    """The GPU memory that PyTorch's out-of-memory message does not account for, if it is much."""
    total = _gib("total capac?i?ty of #", text) or _gib("# total capacity", text)
    free = _gib("# (?:is )?free", text)
    own = _own_gib(text)
    if total is None or free is None or own is None:
        return 0
    others = total - free - own
    if others > max(_MAX_OVERHEAD_GIB, total * _MAX_OVERHEAD_SHARE):
        return others
    return 0


def with_calculated(values: dict[str, str], text: str) -> dict[str, str]:
    """The words kept from a message, with `divisors` and `others` where the message allows."""
    calculated = {}
    heads = values.get("heads", "")
    if re.fullmatch("[0-9]{1,4}", heads):
        sizes = range(1, _MAX_TENSOR_PARALLEL + 1)
        calculated["divisors"] = ", ".join(str(size) for size in sizes if int(heads) % size == 0)
    others_gib = _gib_held_by_others(text)
    if others_gib:
        calculated["others"] = f"{others_gib:.1f}"
    return values | calculated


def values_in(line: Line, entry: Entry) -> dict[str, str]:
    """The line's words and numbers for the entry's advice. The earlier pattern has priority."""
    text = redact(line.text)
    values: dict[str, str] = {}
    for pattern in entry.patterns + entry.details:
        kept_words = pattern.values(text) or {}
        values = kept_words | values
    return with_calculated(values, text) | packages_in(text, line.last_frame)
