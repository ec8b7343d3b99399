"""What the explainer returns, and how it prints."""

import textwrap
from dataclasses import dataclass

_COLUMNS = 110
_CONSEQUENCE_CHARACTERS = 120


@dataclass(frozen=True)
class Finding:
    """One line of a log, with what it means. The wording may change between releases.

    Attributes:
        line: Its number, counted from 1, as by grep -n.
        text: Its message, without prefixes or secrets.
        cause: What went wrong.
        fix: What to try. It leaves out the settings that the log shows the job to have already.
        title: Its heading in the list of known messages. Empty for an error that is not known.
        process: The rank or process that wrote it. Empty if the log does not say.
        follows: Whether it is probably only a consequence of the first finding.
    """

    line: int
    text: str
    cause: str
    fix: str
    title: str
    process: str = ""
    follows: bool = False

    def __str__(self) -> str:
        where = f"Line {self.line}"
        if self.process:
            where += f" ({self.process})"
        if self.follows:
            short_text = textwrap.shorten(self.text, _CONSEQUENCE_CHARACTERS)
            return f"{where} probably only follows from that: {short_text}"
        return f"{where}: {self.text}\nCause: {self.cause}\nFix: {self.fix}"


class Diagnosis(tuple[Finding, ...]):
    """A tuple of findings, root cause first. It is empty when the log shows no fault.

    Attributes:
        warnings: Findings about what makes the job slower, usually the most costly first.
            They are no faults, so they are not in the tuple.
    """

    warnings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        paragraphs = [str(finding) for finding in self] or ["No fault found in this log."]
        paragraphs += [f"Slower than it could be: {one.title}\n{one}" for one in self.warnings]
        wrapper = textwrap.TextWrapper(
            _COLUMNS, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        text = "\n\n".join(paragraphs)
        return "\n".join(wrapper.fill(line) for line in text.split("\n"))
