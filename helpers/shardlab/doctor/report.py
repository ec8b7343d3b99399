"""What the checks found, as data and as text."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "note", "problem", "unknown"]

_COLUMNS = 100
_STATUS_COLUMNS = 9
_NAME_COLUMNS = 12


@dataclass(frozen=True)
class Result:
    """What a probe yields. It becomes a `Check` when it is named and made safe to share."""

    status: Status
    found: str
    fix: str = ""


@dataclass(frozen=True)
class Check:
    """One result of `examine`. Its texts hold no secrets and no names of other users.

    Attributes:
        name: What was checked, such as "driver". Several checks may share a name.
        status: "ok", "note" or "problem"; or "unknown" if the check failed or ran out of time.
        found: What the check saw.
        fix: What to do about it. Empty when the status is "ok".
    """

    name: str
    status: Status
    found: str
    fix: str


@dataclass(frozen=True, repr=False)
class Report:
    """What `examine` found. It prints as text that is safe to paste into a ticket.

    Attributes:
        checks: Every check, in the order in which they are printed.
    """

    checks: tuple[Check, ...]

    @property
    def problems(self) -> tuple[Check, ...]:
        """The checks whose status is "problem"."""
        return tuple(check for check in self.checks if check.status == "problem")

    def __repr__(self) -> str:
        lines = []
        for check in self.checks:
            status = "PROBLEM" if check.status == "problem" else check.status
            margin = status.ljust(_STATUS_COLUMNS) + check.name.ljust(_NAME_COLUMNS)
            lines.append(_wrap(margin, check.found))
            if check.fix:
                indent = " " * (_STATUS_COLUMNS + _NAME_COLUMNS)
                lines.append(_wrap(f"{indent}Fix: ", check.fix))
        lines += ["", _summary(self.checks)]
        return "\n".join(lines)


def _summary(checks: tuple[Check, ...]) -> str:
    counts = Counter(check.status for check in checks)
    summary = f"Problems: {counts['problem'] or 'none'}. Notes: {counts['note']}."
    if counts["unknown"]:
        summary += f" Could not check: {counts['unknown']}."
    return summary


def _wrap(margin: str, text: str) -> str:
    """The text wrapped beside a margin. A `command` stays on one line, so that it can be copied."""
    unbreakable_space = "\0"
    text = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", unbreakable_space), text)
    width = _COLUMNS - len(margin)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    indented_break = "\n" + " " * len(margin)
    return margin + indented_break.join(lines).replace(unbreakable_space, " ")
