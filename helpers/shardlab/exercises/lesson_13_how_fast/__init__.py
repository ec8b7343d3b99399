"""The checks of lesson 13: How fast should it be, and what will it cost?"""

import math
from numbers import Real

from shardlab.exercises.answers import call
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.lesson_13_how_fast import cases, mistakes
from shardlab.exercises.lesson_13_how_fast.cases import Case
from shardlab.exercises.verdicts import NotYet

_A100_RIDGE = 312e12 / 2039e9
_HOURS = 2_000_000 * 300 / 5000 / 3600

EXERCISES = {
    "ridge-batch": Exercise(
        right=_A100_RIDGE / 4,
        tolerance=0.03,
        praise="Above 38 requests, arithmetic sets the time. So 4 bits help small batches most.",
        mistakes=[
            (_A100_RIDGE, "That is for 16-bit weights. How many bytes does a 4-bit weight take?"),
            (_A100_RIDGE * 4, "Smaller weights are read sooner, so arithmetic limits sooner too."),
            (_A100_RIDGE * 2, "A weight has 4 bits, not 4 bytes. The bandwidth counts bytes."),
            (_A100_RIDGE / 2, "Twice too large. Half a byte is read, for 2 operations a token."),
            (_A100_RIDGE / 4000, "A TFLOPS is 1e12 operations a second, and a GB is 1e9 bytes."),
        ],
        hint="For one parameter, find the time to read it, and the time of one token's operations.",
    ),
    "pilot-gpu-hours": Exercise(
        right=4 * _HOURS,
        tolerance=0.02,
        praise="Add the starts, and a margin for runs that you must repeat.",
        mistakes=[
            (_HOURS, "That is the time on the clock. How many GPUs work during it?"),
            (
                4 * _HOURS * 1300 / 300,
                "The throughput counts output tokens, and already includes the time for prefill.",
            ),
            (4 * _HOURS * 60, "That is in minutes."),
            (4 * _HOURS * 3600, "That is in seconds."),
        ],
        hint="Find the output tokens of all rows, then the hours, and then count the GPUs.",
    ),
}


# The lab: write the estimate. It is judged on recorded runs that the lesson does not show.

LAB = "speed-estimate"
_TOLERANCE = 0.2  # the lesson's own method is up to 13% off on these runs
_UNKNOWN_CAUSE = "Print the times of its weights, its caches and its prefill. Which is unlikely?"


def _estimate(function: object, case: Case) -> float:
    question = "Do you use `model`, `gpu` and `efficiency` like `llama`, `card` and `found`?"
    arguments = case._replace(efficiency=dict(case.efficiency))
    result = call(function, *arguments, about_names=question)
    if not isinstance(result, Real) or not math.isfinite(result):
        raise NotYet(
            f"Your function returned {result!r:.80}. Which one number does the lab ask for?"
        )
    return float(result)


def _fastest_possible(case: Case) -> float:
    """The tokens a second of decode alone, at the peak of the bandwidth or of the arithmetic."""
    step_bytes = 2 * case.model.parameters + case.cache_bytes
    by_bandwidth = case.users * case.gpu.bandwidth_gb_s * 1e9 / step_bytes
    by_arithmetic = case.gpu.tflops * 1e12 / (2 * case.model.parameters)
    return min(by_bandwidth, by_arithmetic)


def _figure(tokens_per_s: float) -> str:
    return f"{tokens_per_s:,.0f}" if tokens_per_s >= 100 else f"{tokens_per_s:.3g}"


def judge_lab(answer: object) -> str:
    runs = cases.recorded_runs()
    unrecorded = cases.near_the_peaks(runs[0][0].efficiency)
    all_cases = [*(case for case, _ in runs), *unrecorded]
    estimates = [_estimate(answer, case) for case in all_cases]
    question = mistakes.question_for(all_cases, estimates) or _UNKNOWN_CAUSE

    errors = [
        abs(estimate / speed - 1) for estimate, (_, speed) in zip(estimates, runs, strict=False)
    ]
    worst = errors.index(max(errors))
    if errors[worst] > _TOLERANCE:
        case, speed = runs[worst]
        raise NotYet(
            f"For {case}, you estimate {_figure(estimates[worst])} tokens a second. "
            f"The recorded run gave {_figure(speed)}. {question}"
        )
    for case, estimate in zip(unrecorded, estimates[len(runs) :], strict=True):
        if not 0 < estimate <= _fastest_possible(case):
            raise NotYet(
                f"For {case}, you estimate {_figure(estimate)} tokens a second. But that GPU's "
                f"peak speeds allow at most {_figure(_fastest_possible(case))}. {question}"
            )
    models = {case.model.name for case, _ in runs}
    return (
        f"The estimate is within {errors[worst]:.0%} of {len(runs)} runs of {len(models)} models."
    )
