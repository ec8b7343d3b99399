"""The instructor's table of a class: who has solved which lab, and who is stuck."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from shardlab.teaching.progress import RIGHT, WRONG, Line


@dataclass
class Work:
    """One learner's tries at one lab, until it is solved."""

    tries: int = 0
    solved: bool = False
    first_failure: datetime | None = None

    def add(self, line: Line) -> None:
        if self.solved or line.outcome not in (RIGHT, WRONG):
            return
        self.tries += 1
        self.solved = line.outcome == RIGHT
        if not self.solved and self.first_failure is None:
            self.first_failure = line.time

    def minutes_stuck(self, now: datetime) -> int | None:
        if self.solved or self.first_failure is None:
            return None
        return _minutes(self.first_failure, now)

    def text(self, now: datetime) -> str:
        tries = "1 try" if self.tries == 1 else f"{self.tries} tries"
        if self.solved:
            return f"solved, {tries}"
        if self.tries:
            return f"STUCK {self.minutes_stuck(now)} min, {tries}"
        return "not checked"


def _minutes(since: datetime, now: datetime) -> int:
    return max(0, int((now - since).total_seconds() // 60))  # the nodes' clocks may differ


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _worst_lab(works: Mapping[str, Mapping[str, Work]], now: datetime) -> str:
    people: Counter[str] = Counter()
    minutes: Counter[str] = Counter()
    for of_learner in works.values():
        for number, work in of_learner.items():
            stuck = work.minutes_stuck(now)
            if stuck is not None:
                people[number] += 1
                minutes[number] += stuck
    if not people:
        return "Nobody is stuck in a lab."
    number = max(people, key=lambda number: (people[number], minutes[number]))
    return f"Lab {number} holds up the most people: {people[number]} of {len(works)}."


def text(lines: Sequence[Line], labs: Mapping[str, str], now: datetime) -> str:
    """`labs` has each lesson's number under the name of its lab. The earliest line comes first."""
    if not lines:
        return "No learner has tried an exercise or a lab yet."
    works: dict[str, dict[str, Work]] = defaultdict(dict)
    last_check = {}
    for line in lines:
        of_learner = works[line.user]
        last_check[line.user] = line.time
        if line.check in labs:
            of_learner.setdefault(labs[line.check], Work()).add(line)

    tried = sorted({number for of_learner in works.values() for number in of_learner})
    rows = [["Learner", "Solved", "Last check", *(f"Lab {number}" for number in tried)]]
    for user, of_learner in sorted(works.items()):
        solved = sum(work.solved for work in of_learner.values())
        cells = [of_learner[one].text(now) if one in of_learner else "-" for one in tried]
        ago = f"{_minutes(last_check[user], now)} min ago"
        rows.append([user, f"{solved} of {len(labs)}", ago, *cells])
    legend = "STUCK shows the minutes since the first failed try."
    return "\n".join([*_aligned(rows), "", f"{_worst_lab(works, now)} {legend}"])
