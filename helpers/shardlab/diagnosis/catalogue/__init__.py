"""The known messages, read from this folder's TOML files, where each table is one `Entry`."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from shardlab.diagnosis.catalogue.patterns import Pattern

# Where several entries match one line, the kind that comes first here wins.
KINDS = {
    "harmless": "looks alarming and is not",
    "stop": "somebody ended the job on purpose",
    "done": "the job's work is finished, so errors in stopping it do not matter",
    "teardown": "vLLM begins to stop, so its later errors do not matter if it had worked",
    "ending": "the server shuts down, so later errors of its processes do not matter",
    "cause": "names what went wrong",
    "request": "one request was refused, and the server keeps running",
    "notice": "the program goes on, but its results or its speed suffer",
    "stall": "the program is waiting, which is a fault unless it continues later",
    "broad": "a real failure with several possible causes, so a more exact line wins",
    "symptom": "follows from a failure elsewhere",
    "family": "the message itself is not known, only the kind of program or error",
    "silence": "a fault only as the last thing that the log says",
}

# What shows that an entry's message is real. An entry's `source` says where, and `quote` what.
EVIDENCE = {
    "source": "the quoted words are in this file of the program's source or binaries",
    "report": "the quoted words are in the log of this public report",
    "run": "this was run, and it printed the quoted words",
    "rule": "a rule for errors that shardlab does not know, and its finding says so",
    "unverified": "no evidence was found, and its finding says so",
}
UNVERIFIED_NOTE = "Unverified: no real log or source code confirms this entry of the catalogue."

_KINDS_LOGGED_AS_NOTES = ("harmless", "stop", "done", "teardown", "ending", "notice", "stall")
_PATTERN_FIELDS = ("patterns", "inside", "about", "details", "near")


@dataclass(frozen=True, eq=False)
class Entry:
    title: str
    topic: str
    # In the cause and the fix, [[text]] may hold a {name}, which is a word from the log.
    # That text is left out unless the log gave all its words. advice/remedies.py has <<lists>>.
    cause: str
    fix: str
    evidence: str  # one of EVIDENCE
    source: str
    example: str  # written for the tests and the list of messages, so it is no evidence
    quote: str = ""  # the words to search for in `source`; case and quote marks may differ there
    kind: str = "cause"
    patterns: tuple[Pattern, ...] = ()
    # In place of `patterns`: match an unknown exception by the last frame of its traceback.
    inside: tuple[Pattern, ...] = ()
    # If no entry's `inside` matches: match an unknown error by its own message.
    about: tuple[Pattern, ...] = ()
    # More words to keep, from the same line.
    details: tuple[Pattern, ...] = ()
    # In a warning, a clue counts only if the log goes on to fail, and a fault counts by itself.
    in_warning: Literal["nothing", "clue", "fault"] = "nothing"
    # The operation is often tried again, so it is no fault if the log then shows progress.
    transient: bool = False
    # The entry knows only the type of exception, so others' `inside` and `about` come first.
    fallback: bool = False
    # One of vLLM's optional features can lead to this error, so the job's own are named.
    suspects_options: bool = False
    # The title of an entry that this one replaces, when `near`, `needs` or `given` holds.
    refines: str = ""
    near: tuple[Pattern, ...] = ()  # holds if one of these is in the lines around
    needs: str = ""  # holds if the value of this name could be calculated
    given: str = ""  # holds if the log shows that the job had the setting of this name

    @property
    def counts_quietly(self) -> bool:
        """Whether the message counts in a warning or a note too."""
        return self.in_warning != "nothing" or self.kind in _KINDS_LOGGED_AS_NOTES

    def filled(self, values: dict[str, str]) -> tuple[str, str]:
        """Cause and fix, with the log's own words filled in."""
        cause = _filled(self.cause, values)
        if self.evidence == "unverified":
            cause = f"{cause} {UNVERIFIED_NOTE}"
        return cause, _filled(self.fix, values)


def _filled(template: str, values: dict[str, str]) -> str:
    def fill_or_omit(match: re.Match[str]) -> str:
        optional_text = match[1]
        names = re.findall(r"\{(\w+)\}", optional_text)
        if all(name in values for name in names):
            return optional_text.format_map(values)
        return ""

    return re.sub(r"\[\[(.*?)\]\]", fill_or_omit, template)


@cache
def entries() -> tuple[Entry, ...]:
    """Every known message, in the order of the files."""
    loaded = []
    for file in sorted(Path(__file__).parent.glob("*.toml")):
        tables = tomllib.loads(file.read_text("utf-8"))
        topic = tables.pop("topic")
        for title, fields in tables.items():
            for name in _PATTERN_FIELDS:
                fields[name] = tuple(Pattern(text) for text in fields.get(name, ()))
            loaded.append(Entry(title, topic, **fields))
    return tuple(loaded)
