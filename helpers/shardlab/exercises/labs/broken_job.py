"""Lesson 10: repair a job script until its server answers."""

from shardlab.cluster import Cluster
from shardlab.exercises.labs import jobs
from shardlab.exercises.labs.lab import NotYet


def judge(answer: object, site: Cluster) -> str:
    """vLLM finds the script's faults itself, because the learner is to read its log."""
    script = jobs.script_in(answer)
    with jobs.submitted(script, site) as attempt:
        calls = attempt.calls(expected=1)
        for call in calls:
            jobs.require_machine_flags(call, site)
        with_api = [call for call in calls if call.value("--headless") is None]
        if not with_api:
            raise NotYet("Every vLLM in the job is --headless. Which one serves the API?")
        sentence = attempt.answer(with_api[0])
    return f"The repaired job answers: {sentence!r}"
