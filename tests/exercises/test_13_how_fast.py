"""The checks of lesson 13."""

import math

import pytest

from shardlab import memory


def test_ridge_batch(tries):
    def batch(bytes_of_a_weight):
        """The first batch whose arithmetic takes longer than reading a billion weights."""
        reading_s = bytes_of_a_weight / 2039
        return next(size for size in range(1, 9999) if size * 2 / 312_000 > reading_s)

    exercise = tries("ridge-batch")
    exercise.right(batch(0.5))
    exercise.right(38)
    exercise.wrong(batch(2), "for 16-bit weights")
    exercise.wrong(4 * batch(2), "read sooner")
    exercise.wrong(batch(4), "not 4 bytes")
    exercise.wrong(batch(1), "Twice too large")
    exercise.wrong(312 / 2039 / 4, "1e12")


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


# The lab. Each wrong try is this right one, which follows the answer token by token, with one edit.

ESTIMATE = """
def tokens_per_s(model, gpu, efficiency, users, tokens_in, tokens_out):
    reading, calculating = gpu.bandwidth_gb_s * 10**9, gpu.tflops * 10**12
    weights = model.parameters * 2 / reading / efficiency["weights"]
    token = 2 * model.parameters / calculating / efficiency["arithmetic"]
    cached = model.kv_bytes_per_token() / reading / efficiency["cache"]
    seconds = token * tokens_in * users
    for written in range(tokens_out):
        seconds += max(weights, users * token) + cached * users * (tokens_in + written)
    return users * tokens_out / seconds
"""
FIRST_LINE = "    reading, calc"


def edited(*pairs):
    source = ESTIMATE
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    names = {"memory": memory}
    exec(source, names)
    return names["tokens_per_s"]


@pytest.fixture
def lab(tries):
    return tries("speed-estimate")


def test_a_sum_over_the_answers_tokens_is_right(lab):
    lab.right(edited(), r"within \d+% of \d+ runs")


def test_the_planners_method_is_right_too(lab):
    def planned(model, gpu, efficiency, users, tokens_in, tokens_out):
        load = {"input_tokens": tokens_in, "output_tokens": tokens_out, "concurrency": users}
        return memory.plan(model.name, gpu.name, gpus=1, **load).output_tokens_per_s

    lab.right(planned)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("/ seconds", "/ (1000 * seconds)", "in a millisecond"),
        ("/ seconds", "/ (seconds / 1000)", "1,000 times too much"),
        ("users * tokens_out / seconds", "seconds / users / tokens_out", "seconds for one token"),
        ("users * tokens_out / seconds", "seconds", "seconds of a round"),
        ("users * tokens_out /", "users /", "requests a second"),
        ("users * tokens_out /", "tokens_out /", "one user sees"),
        ("users * tokens_out /", "users * (tokens_in + tokens_out) /", "prompts' tokens too"),
        (" * 10**9", "", "bytes are in a GB"),
        (" * 10**12", "", "in operations and in bytes"),
        ("10**12", "10**9", "tera"),
        (" * 10**9, gpu.tflops * 10**12", ", gpu.tflops", "in operations and in bytes"),
        ("/ efficiency[", "# ", "data sheet's peaks"),
        ("/ efficiency[", "* efficiency[", "faster than its peaks"),
        (FIRST_LINE, f"    model = memory.describe('Llama-3.1-8B')\n{FIRST_LINE}", "`llama`"),
        (FIRST_LINE, f"    gpu = memory.gpu('H100')\n{FIRST_LINE}", "at most .*`card`"),
        ("parameters * 2", "parameters * 16", "in bits"),
        ("parameters * 2", "parameters", "How many bytes does a 16-bit"),
        ("max(weights,", "max(users * weights,", "once for each user"),
        ("2 * model.parameters", "model.parameters", "How many operations"),
        ("max(weights, users * token)", "weights", "at most .*no arithmetic"),
        (" + cached * users * (tokens_in + written)", "", "KV cache is missing"),
        ("cached * users", "cached", "one user's KV cache"),
        (" + written", "", "holds only the prompt"),
        ("token * tokens_in * users", "0", "Prefill is missing"),
        ("tokens_in * users", "tokens_in", "only one prompt"),
        ("tokens_in * users", "tokens_in * users * tokens_out", "prefill in every step"),
    ],
)
def test_each_usual_mistake_is_named(old, new, words, lab):
    lab.wrong(edited(old, new), words)


def test_no_cause_is_guessed_for_two_mistakes_at_once(lab):
    both = edited("parameters * 2", "parameters * 16", "users * tokens_out /", "tokens_out /")
    lab.wrong(both, "Print the times")


def test_what_only_fits_the_shown_runs_fails(lab):
    def through_the_shown_curve(model, gpu, efficiency, users, tokens_in, tokens_out):
        return users / (0.0065 + 0.000129 * users)

    def also_scaled_by_size(model, *others):
        return through_the_shown_curve(model, *others) * 8.03e9 / model.parameters

    assert through_the_shown_curve(None, None, None, 64, 512, 128) == pytest.approx(4365, rel=0.01)
    for function in (through_the_shown_curve, also_scaled_by_size, lambda *arguments: 500):
        lab.wrong(function, "The recorded run gave .*Print the times")


def test_a_function_that_gives_no_number(lab):
    lab.not_tried(lambda *arguments: ...)
    lab.wrong(4365, "the function itself")
    lab.wrong(lambda *arguments: None, "`return` missing")
    lab.wrong(edited("model.parameters * 2", "model.weights"), "AttributeError")
    for result in ("fast", (1, 2), math.nan):
        lab.wrong(lambda *arguments, result=result: result, "Which one number")


def test_a_function_may_change_its_efficiencies(lab):
    lab.right(edited('efficiency["cache"]', 'efficiency.pop("cache")'))
