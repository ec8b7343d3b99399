"""The sentences of a pilot's report, for given answers and a given pace."""

import pytest

from shardlab.batch.progress.pace import Pace
from shardlab.batch.report import pilot


def report(gpus=1, label_mass=0.9):
    """Ten rows of 36,000 took ten seconds, after a start of six minutes."""
    answers = 10 * [{"response": "yes", "finish_reason": "stop", "label_mass": label_mass}]
    pace = Pace(gpus=gpus, start_s=360, work_s=10, asked=10)
    return str(pilot.of(answers, 36_000, pace, ("yes", "no")))


@pytest.mark.parametrize(
    ("gpus", "cost"),
    [
        (1, "10 GPU-hours on 1 GPU. Each start adds 6 minutes (0.1 GPU-hours)."),
        (4, "40 GPU-hours on 4 GPUs. Each start adds 6 minutes (0.4 GPU-hours)."),
    ],
)
def test_the_cost_of_the_whole_file_and_of_a_start(gpus, cost):
    assert f"All 36,000 rows would take about 10.0 hours, which is {cost}" in report(gpus)


@pytest.mark.parametrize(
    ("gpu_hours", "text"),
    [(0.000042, "under 0.001"), (0.0042, "0.0042"), (4.24, "4.2"), (99.7, "100"), (1234, "1,234")],
)
def test_gpu_hours_are_never_in_scientific_notation(gpu_hours, text):
    assert pilot.gpu_hours_text(gpu_hours) == f"{text} GPU-hours"


def test_one_gpu_hour_is_singular():
    assert pilot.gpu_hours_text(1.02) == "1 GPU-hour"


@pytest.mark.parametrize(
    ("label_mass", "share"), [(0.069, "only 6.9%"), (0.001, "only 0.1%"), (0.0004, "under 0.1%")]
)
def test_a_small_probability_of_the_labels_is_not_rounded_to_zero(label_mass, share):
    assert f"All labels together had {share} of" in report(label_mass=label_mass)


def test_likely_labels_get_no_warning():
    assert "All labels together" not in report(label_mass=0.9)
