"""The cause and the fix for one line, from its entry, its traceback and the job's settings."""

from shardlab.diagnosis.advice import parts, remedies, suspects
from shardlab.diagnosis.catalogue import Entry
from shardlab.diagnosis.matching import packages
from shardlab.diagnosis.reading.arguments import Given
from shardlab.diagnosis.reading.lines import Line, printable

_MAX_ADVICE = 2000
_MAX_QUOTED_ADVICE = 250

_UNKNOWN_CAUSE = (
    "shardlab does not know this error. It is the first real one in the log, so start from it."
)
_UNKNOWN_FIX = (
    "Read the lines just above it, and search the program's issue tracker for the message. "
    "Then find the smallest run that still fails: <<one GPU | a small model | and "
    "--enforce-eager>>. For more detail, set <<VLLM_LOGGING_LEVEL=DEBUG | and NCCL_DEBUG=INFO>>."
)


def advice_for(
    line: Line, entry: Entry | None, values: dict[str, str], given: Given
) -> tuple[str, str]:
    """Cause and fix. `entry` is None for an error that the catalogue does not know."""
    cause, fix = entry.filled(values) if entry else (_UNKNOWN_CAUSE, _UNKNOWN_FIX)
    kind = entry.kind if entry else "family"
    is_known = kind != "family"
    if kind in ("cause", "request", "broad", "family"):
        frames = line.frames
        part = parts.failed_part(frames, is_exact=kind in ("cause", "request"))
        if part:
            cause, fix = parts.placed(part, cause, fix, is_known)
        elif entry is None:
            fix = f"{packages.advice_on_versions(frames)} {fix}".strip()
        if (entry is None or entry.suspects_options) and not (part and part.has_weights):
            fix = suspects.without_options(given, fix)
    fix = printable(remedies.fitted(fix, given), _MAX_ADVICE)
    if not is_known and line.advice and not remedies.is_followed(line.advice, given):
        own_advice = printable(line.advice, _MAX_QUOTED_ADVICE)
        fix = f'First try what the message says: "{own_advice}". {fix}'
    return printable(cause, _MAX_ADVICE), fix


def general_advice(entry: Entry) -> tuple[str, str]:
    """Cause and fix as plain text, without a log."""
    cause, fix = entry.filled({})
    return cause, remedies.fitted(fix, Given())
