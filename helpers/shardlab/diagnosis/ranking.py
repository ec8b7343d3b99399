"""Choosing the root cause, and what follows from it, among the hits of a scan."""

from dataclasses import replace

from shardlab.diagnosis.findings import Diagnosis
from shardlab.diagnosis.scan import Scan
from shardlab.diagnosis.scan.hits import Hit
from shardlab.diagnosis.scan.stopping import DEATH_WITHOUT_ERROR

_MAX_FINDINGS = 4
_MAX_EXACT_CAUSES = 2
_SAME_ERROR_LINES = 2  # errors that are at most this many lines apart are one failure


def _of_kind(hits: list[Hit], *kinds: str) -> list[Hit]:
    """The hits of these kinds, in the order of the log."""
    chosen = [hit for hit in hits if hit.kind in kinds]
    return sorted(chosen, key=lambda hit: hit.line)


def _without_shutdown_noise(hits: list[Hit]) -> list[Hit]:
    """While a server shuts down, its processes log errors that mean nothing."""
    always_kept = ("cause", "broad", "stop")
    for ending in _of_kind(hits, "ending"):
        hits = [hit for hit in hits if hit.line < ending.line or hit.kind in always_kept]
    return hits


def _without_stop_noise(hits: list[Hit], server_started: bool) -> list[Hit]:
    """In a job that was ended on purpose, only exact causes and some earlier errors count."""
    noise = ["symptom", "logged error", "silence"]
    if server_started:
        noise += ["broad", "exception", "family"]
    for stop in _of_kind(hits, "stop"):
        kept = []
        for hit in hits:
            is_earlier_error = hit.line < stop.line and hit.kind not in noise
            if is_earlier_error or hit.kind == "cause":
                kept.append(hit)
        hits = kept
    return hits


def _introduces_a_known_error(hit: Hit, hits: list[Hit]) -> bool:
    """Whether the hit is an unknown exception that only leads to a known error."""
    if hit.kind not in ("exception", "family"):
        return False
    for known in _of_kind(hits, "broad"):
        if known.finding.title == DEATH_WITHOUT_ERROR:  # here it had one, which is the hit
            continue
        lines_later = known.line - hit.line
        if lines_later > 0 and (hit.chained or lines_later <= _SAME_ERROR_LINES):
            return True
    return False


def _without_noise(scan: Scan) -> list[Hit]:
    hits = _without_shutdown_noise(list(scan.live.values()))
    hits = _without_stop_noise(hits, scan.started)
    return [hit for hit in hits if not _introduces_a_known_error(hit, hits)]


def _warnings_that_count(live: list[Hit], vague: list[Hit], symptoms: list[Hit]) -> list[Hit]:
    """A clue can explain a program's own failure, but not a kill or a time limit."""
    failed_by_itself = vague[0].raised if vague else bool(symptoms)
    if failed_by_itself:
        return _of_kind(live, "clue", "fault")
    return _of_kind(live, "fault")


def _logged_errors_that_count(live: list[Hit], symptoms: list[Hit], last_line: int) -> list[Hit]:
    """Programs often log an ERROR and go on. It counts if a failure or the log's end follows."""
    errors = _of_kind(live, "logged error")
    if symptoms:
        return [hit for hit in errors if hit.line < symptoms[0].line]
    return [hit for hit in errors if hit.line >= last_line]


def _root_causes(live: list[Hit], survived: list[Hit], last_line: int) -> list[Hit]:
    exact = _of_kind(live, "cause", "request")
    if exact:
        return exact[:_MAX_EXACT_CAUSES]

    vague = _of_kind(live, "broad", "family", "exception", "stall", "silence")
    symptoms = _of_kind(live, "symptom")
    warnings = _warnings_that_count(live, vague, symptoms)
    logged_errors = _logged_errors_that_count(live, symptoms, last_line)
    if symptoms:
        earlier = _of_kind(survived, "cause", "exception", "family")
    else:
        earlier = _of_kind(survived, "cause")
    best_first = warnings + vague + logged_errors + earlier + symptoms
    return best_first[:1]


def diagnose(scan: Scan) -> Diagnosis:
    live = _without_noise(scan)
    survived = list(scan.survived.values())
    roots = _root_causes(live, survived, scan.last_line)
    if not roots:
        minor = _of_kind(live + survived, "request", "notice")
        return Diagnosis(hit.finding for hit in minor[:_MAX_FINDINGS])

    first_notice = _of_kind(live + survived, "notice")[:1]
    findings = [hit.finding for hit in roots + first_notice]
    root = findings[0]
    for hit in _of_kind(live, "broad", "symptom"):
        if hit.line > root.line and hit.finding.title != root.title:
            findings.append(replace(hit.finding, follows=True))
    return Diagnosis(findings[:_MAX_FINDINGS])
