"""The exercises of lesson 10."""

from shardlab.exercises.exercise import Exercise

_LOG_WITH_SEVERAL_ERRORS = [
    "INFO loading",
    "0: WARNING ImportError: no flash_attn",
    "ValueError: too long",
    "RuntimeError: died",
]
_LOG_WITH_ONE_ERROR = ["OSError: disk full", "INFO shutting down"]
_LOG_WITHOUT_ERRORS = ["INFO loading", "INFO ready"]


def _all_errors(lines: list[str]) -> list[str]:
    return [line for line in lines if "Error:" in line and "WARNING" not in line]


def _first_error(lines: list[str]) -> str | None:
    errors = _all_errors(lines)
    return errors[0] if errors else None


def _last_error(lines: list[str]) -> str | None:
    errors = _all_errors(lines)
    return errors[-1] if errors else None


def _first_error_even_in_a_warning(lines: list[str]) -> str | None:
    for line in lines:
        if "Error:" in line:
            return line
    return None


EXERCISES = {
    "first-error": Exercise(
        right=_first_error,
        praise="That is most of the method, and the recipe below does it with grep.",
        mistakes=[
            (
                _last_error,
                "That is the last error, which usually only says that something else went wrong.",
            ),
            (
                _first_error_even_in_a_warning,
                "That one is inside a WARNING: the program noticed, and continued.",
            ),
            (_all_errors, "Those are all of them. Return only the first, or None."),
        ],
        hint=(
            "Go through the lines in order. "
            'Return the first with "Error:" and without "WARNING", or else None.'
        ),
        cases=[(_LOG_WITH_SEVERAL_ERRORS,), (_LOG_WITH_ONE_ERROR,), (_LOG_WITHOUT_ERRORS,)],
    ),
    "which-rank": Exercise(
        right=2,
        praise=(
            "Only rank 2 ran out of memory, and on its GPU 30 GiB belong to somebody else. "
            "The other ranks failed because rank 2 was gone."
        ),
        mistakes=[
            (0, "Rank 0's error comes last, and says only that another rank is gone."),
            (1, "That is a warning, and rank 1 goes on after it."),
            (
                3,
                "A time-out means that rank 3 waited for another rank, which never answered. "
                "Which one?",
            ),
        ],
        hint="Give the number of the rank whose error does not depend on any other rank.",
    ),
    "smallest-reproduction": Exercise(
        right="c",
        praise=(
            "It takes seconds, and tests the one thing that differs: the network between the nodes."
        ),
        mistakes=[
            (
                "a",
                "That tells you more, but after another wait in the queue. "
                "Is there a quicker way to the same fault?",
            ),
            ("b", "It already works on one node, so this cannot show the fault."),
            (
                "d",
                "Three changes at once. If it works, you will not know why, and if not, "
                "you have learnt nothing.",
            ),
        ],
        hint="Give one letter. Keep what the fault needs, and take away all the rest.",
    ),
}
