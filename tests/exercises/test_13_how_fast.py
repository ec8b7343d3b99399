"""The checks of lesson 13."""


def test_pilot_gpu_hours(tries):
    rows_in_an_hour = 60_000  # 18 million output tokens, at 300 for each row
    hours = 2_000_000 / rows_in_an_hour
    exercise = tries("pilot-gpu-hours")
    exercise.right(4 * hours)
    exercise.right(133)
    exercise.wrong(hours, "time on the clock")
    exercise.wrong(4 * 2_000_000 * (1000 + 300) / 18e6, "counts output tokens")
    exercise.wrong(4 * hours * 60, "in minutes")
    exercise.wrong(4 * hours * 3600, "in seconds")
