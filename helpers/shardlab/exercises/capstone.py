"""The exercises of lesson 11."""

from typing import Any

from shardlab.exercises.exercise import Exercise

_SAVED_ANSWERS = [
    {"row": 3, "response": "a"},
    {"row": 0, "response": "b"},
    {"row": 1, "error": "busy"},
]


def _rows_saved(saved: list[dict[str, Any]]) -> set[int]:
    return {answer["row"] for answer in saved}


def _rows_answered(saved: list[dict[str, Any]]) -> set[int]:
    return {answer["row"] for answer in saved if "error" not in answer}


def _numbers_in_order(answer: object) -> object:
    if isinstance(answer, list) and all(isinstance(item, int) for item in answer):
        return sorted(answer)
    return answer


EXERCISES = {
    "scale-up": Exercise(
        right=lambda pilot_rows, pilot_s, startup_s, rows: (
            startup_s + (pilot_s - startup_s) * rows / pilot_rows
        ),
        praise=(
            "The start-up is paid once for each job, "
            "so a few long jobs cost less than many short ones."
        ),
        mistakes=[
            (
                lambda pilot_rows, pilot_s, startup_s, rows: pilot_s * rows / pilot_rows,
                "That multiplies the start-up too, and it is paid only once.",
            ),
            (
                lambda pilot_rows, pilot_s, startup_s, rows: (
                    (pilot_s - startup_s) * rows / pilot_rows
                ),
                "That is the work alone. The full job has to start as well.",
            ),
            (
                lambda pilot_rows, pilot_s, startup_s, rows: (
                    startup_s + pilot_s * rows / pilot_rows
                ),
                "The pilot's seconds include its start-up. Subtract that first.",
            ),
        ],
        hint=(
            "Subtract the start-up from the pilot's time, scale the rest by the rows, "
            "and add one start-up."
        ),
        cases=[(100, 150, 120, 10_000), (16, 20, 12, 96)],
    ),
    "rows-to-do": Exercise(
        right=lambda rows, saved: sorted(set(range(rows)) - _rows_answered(saved)),
        praise=(
            "So a resumed job finds its rows by their numbers, "
            "and never by the length of the output file."
        ),
        mistakes=[
            (
                lambda rows, saved: list(range(len(saved), rows)),
                "Rows finish out of order. Look at their numbers.",
            ),
            (
                lambda rows, saved: sorted(set(range(rows)) - _rows_saved(saved)),
                "A failed row is still to do.",
            ),
            (
                lambda rows, saved: sorted(_rows_answered(saved)),
                "Those are the rows that are done.",
            ),
        ],
        hint=(
            "Return the numbers from 0 to row_count - 1 that have no saved answer without an error."
        ),
        cases=[(5, _SAVED_ANSWERS), (2, [])],
        tidy=_numbers_in_order,
    ),
    "array-cost": Exercise(
        right=8 * 2 * (0.1 + 16 / 8),
        praise=(
            "The answers come in 2.1 hours in place of 16.1, "
            "for 4% more than the 32.2 GPU-hours of one job."
        ),
        mistakes=[
            (2.1, "That is how long you wait. Each of the 8 tasks holds 2 GPUs for that long."),
            (32, "Each task also spends 6 minutes starting, with its GPUs held."),
            (16.8, "Each task holds two GPUs."),
            (32.2, "That is one job. In an array, every task pays for its own start-up."),
        ],
        hint=(
            "Work out the hours of one task, start-up included, and multiply by all the GPUs held."
        ),
        tolerance=0.003,
    ),
}
