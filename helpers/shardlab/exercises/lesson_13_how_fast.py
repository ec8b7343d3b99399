"""The checks of lesson 13: How fast should it be, and what will it cost?"""

from shardlab.exercises.exercise import Exercise

_HOURS = 2_000_000 * 300 / 5000 / 3600

EXERCISES = {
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
