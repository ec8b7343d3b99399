"""What the explainer returns, and how it prints."""

import textwrap
from dataclasses import dataclass

_COLUMNS = 110
_CONSEQUENCE_CHARACTERS = 120


@dataclass(frozen=True)
class Finding:
    line: int  # counted from 1, as by grep -n
    text: str  # that line's message, without prefixes or secrets
    cause: str
    fix: str
    title: str  # its heading in the list of known messages; empty for an error that is not known
    process: str = ""  # the rank or process that wrote it, where the log says
    follows: bool = False  # probably only a consequence of the first finding

    def __str__(self) -> str:
        where = f"Line {self.line}"
        if self.process:
            where += f" ({self.process})"
        if self.follows:
            short_text = textwrap.shorten(self.text, _CONSEQUENCE_CHARACTERS)
            return f"{where} probably only follows from that: {short_text}"
        return f"{where}: {self.text}\nCause: {self.cause}\nFix: {self.fix}"


@dataclass(frozen=True)
class Hit:
    """A possible finding, with what the ranking needs to know about it."""

    finding: Finding
    # One of KINDS. For an unknown error, "exception" or "logged error".
    # For a known message in a warning, "clue" or "fault".
    kind: str
    transient: bool  # no fault if the log then shows progress
    raised: bool  # as an exception
    chained: bool  # another exception was raised from this one

    @property
    def line(self) -> int:
        return self.finding.line


class Diagnosis(tuple[Finding, ...]):
    """The findings, root cause first. Empty when the log shows no fault."""

    warnings: tuple[Finding, ...] = ()  # what makes the job slower; these are no faults

    def __repr__(self) -> str:
        paragraphs = [str(finding) for finding in self] or ["No fault found in this log."]
        paragraphs += [f"Slower than it could be: {one.title}\n{one}" for one in self.warnings]
        wrapper = textwrap.TextWrapper(
            _COLUMNS, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        text = "\n\n".join(paragraphs)
        return "\n".join(wrapper.fill(line) for line in text.split("\n"))
