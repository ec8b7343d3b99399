"""What a scan keeps of a line that may be a fault."""

from dataclasses import dataclass

from shardlab.diagnosis.findings import Finding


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
