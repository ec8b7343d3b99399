"""Which errors still count in a job that has finished its work."""

from shardlab.diagnosis.reading.lines import Line
from shardlab.diagnosis.scan.hits import Hit

DEATH_WITHOUT_ERROR = "A worker died without an error"


def is_noise(line: Line, kind: str) -> bool:
    """For a job that is stopping after it worked: whether the line is only part of stopping."""
    is_task_ending = kind == "broad" and line.message.startswith("srun: error: ")
    return line.is_from_vllm or kind == "symptom" or is_task_ending


def _is_real(hit: Hit, stop_line: int | None) -> bool:
    if hit.kind in ("notice", "request"):
        return True
    if hit.finding.title == DEATH_WITHOUT_ERROR:  # the signal to stop may reach a worker first
        return False
    if stop_line is None:  # then only a known fault can be told from the errors of stopping
        return hit.kind in ("cause", "broad") and not hit.transient
    return hit.line < stop_line and hit.kind in ("cause", "broad", "family", "exception")


def real_failures(hits: dict[str, Hit], stop_line: int | None) -> dict[str, Hit]:
    """The hits that came before the stop, if the log shows where that began, and are faults."""
    return {key: hit for key, hit in hits.items() if _is_real(hit, stop_line)}
