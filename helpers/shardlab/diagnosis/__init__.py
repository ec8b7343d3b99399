"""Why a job failed or is slow, read from its log.

Read the parts in this order. Each imports only from those before it.

    findings.py  what is returned
    reading/     a log as blocks and lines, and the settings that it shows
    catalogue/   the known messages, as data
    matching/    which known message a line is
    advice/      the cause and the fix for that line
    slowness/    what makes a working job slow
    scan/        one pass over the log, which collects all that
    ranking.py   which fault is the root cause
"""

import io
import os
import sys
import zlib
from typing import IO

from shardlab import InputError
from shardlab.diagnosis import slowness
from shardlab.diagnosis.findings import Diagnosis, Finding
from shardlab.diagnosis.ranking import diagnose
from shardlab.diagnosis.reading.blocks import blocks, decoded
from shardlab.diagnosis.scan import Scan
from shardlab.plumbing.paths import user_path

__all__ = ["Diagnosis", "Finding", "explain", "explain_text"]


def explain(log: str | os.PathLike[str]) -> Diagnosis:
    """The faults that a log file shows, root cause first.

    Args:
        log: The file's path, or "-" for standard input. It may be gzipped, and of any size.

    Raises:
        InputError: The file cannot be read.
    """
    if "\n" in os.fspath(log):
        raise InputError("explain takes the name of a file. Give a log's text to explain_text.")
    try:
        with _open(log) as file:
            return _explain_stream(decoded(file))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {log}: {reason}. Name a log file, or - for standard input."
        ) from error


def explain_text(text: str) -> Diagnosis:
    """The faults that a log or a traceback in a string shows, root cause first.

    Args:
        text: The log itself, or a part of it, such as one error message.
    """
    return _explain_stream(io.StringIO(text, newline="\n"))


def _open(log: str | os.PathLike[str]) -> io.BufferedReader:
    if log == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return user_path(log).open("rb")


def _explain_stream(stream: IO[str]) -> Diagnosis:
    scan = Scan()
    for block in blocks(stream):
        scan.read(block)
    scan.finish()
    diagnosis = diagnose(scan)
    diagnosis.warnings = slowness.warnings(scan.clues, scan.arguments)
    return diagnosis
