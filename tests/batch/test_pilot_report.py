"""A pilot's report, for given answers and a given pace."""

import json
import re
from pathlib import Path

import pytest

from shardlab import batch


@pytest.fixture
def pilot(labelling_engine):
    def run(gpus=1, hours=10, label_mass=0.9):
        """Ten rows of 100, at a pace with which all take `hours` after a start of six minutes."""
        Path("in.txt").write_text("Is it so?\n" * 100)
        options = labelling_engine(label_mass) | {"pilot": 10}
        batch.run("in.txt", "out.jsonl", **options)
        pace = {"gpus": gpus, "start_s": 360, "work_s": hours * 360, "asked": 10}
        Path("out.jsonl.progress/0-of-1.pace").write_text(json.dumps(pace))
        return batch.run("in.txt", "out.jsonl", **options).pilot

    return run


@pytest.mark.parametrize(
    ("gpus", "cost"),
    [
        (1, r"10 GPU-hours on 1 GPU\b.*start.*6 minutes.*0\.1 GPU-hours"),
        (4, r"40 GPU-hours on 4 GPUs.*start.*6 minutes.*0\.4 GPU-hours"),
    ],
)
def test_the_cost_of_the_whole_file_and_of_a_start(pilot, gpus, cost):
    report = pilot(gpus)
    assert report.gpu_hours == pytest.approx(10 * gpus)
    assert re.search(rf"100 rows.*10\.0 hours.*{cost}", str(report))


@pytest.mark.parametrize(
    ("hours", "text"),
    [
        (0.000042, "under 0.001 GPU-hours"),
        (0.0042, "0.0042 GPU-hours"),
        (1.02, "1 GPU-hour"),
        (4.24, "4.2 GPU-hours"),
        (99.7, "100 GPU-hours"),
        (1234, "1,234 GPU-hours"),
    ],
)
def test_gpu_hours_are_never_in_scientific_notation(pilot, hours, text):
    assert f" {text} " in str(pilot(hours=hours))


@pytest.mark.parametrize(
    ("label_mass", "share"), [(0.069, "only 6.9%"), (0.001, "only 0.1%"), (0.0004, "under 0.1%")]
)
def test_a_small_probability_of_the_labels_is_not_rounded_to_zero(pilot, label_mass, share):
    assert re.search(f"{share}.*probability", str(pilot(label_mass=label_mass)))


def test_likely_labels_get_no_warning(pilot):
    assert "probability" not in str(pilot(label_mass=0.9))
