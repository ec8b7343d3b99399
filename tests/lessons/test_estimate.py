"""Lesson 13's recipe against recorded runs, and the lesson on a site's own recording."""

import json
import re

import nbformat
import pytest

from shardlab import InputError, lesson, memory
from shardlab.exercises.lesson_13_how_fast import cases
from shardlab.models import built_in
from shardlab_dev.running import LESSONS

CELLS = [cell.source for cell in nbformat.read(LESSONS[13], 4).cells if cell.cell_type == "code"]


def config(name):
    return built_in.built_in_config(memory.describe(name).name)


@pytest.fixture
def recipe():
    names = {"__name__": "pasted"}
    exec(CELLS[-1], names)
    return names


@pytest.fixture
def printed_by(recipe, capsys):
    """The requests at a time, the tokens a second and the GPU-hours, with these constants."""

    def run(**constants):
        recipe.update(constants)
        recipe["main"]()
        pattern = r"(\d+) requests .*about (\S+) output.*\n.*about (\S+) GPU-hours"
        found = re.search(pattern, capsys.readouterr().out).groups()
        return [float(number.replace(",", "")) for number in found]

    return run


@pytest.mark.parametrize("name", ["Llama-3.2-1B", "Qwen2.5-7B", "Qwen3-32B", "phi-4"])
def test_the_recipe_sizes_a_model_as_the_planner_does(name, recipe):
    shape = memory.describe(name)
    expected = shape.parameters, shape.kv_bytes_per_token()
    assert recipe["sizes"](config(name)) == pytest.approx(expected, rel=0.001)


def test_the_recipe_meets_the_runs_of_the_lab(recipe, printed_by):
    for case, recorded_speed in cases.recorded_runs():
        assert recipe["EFFICIENCY"] == case.efficiency
        lengths = {"PROMPT_TOKENS": case.tokens_in, "ANSWER_TOKENS": case.tokens_out}
        _, speed, hours = printed_by(CONFIG=config(case.model.name), USERS=case.users, **lengths)
        assert speed == pytest.approx(recorded_speed, rel=0.2)
        assert hours == pytest.approx(1e6 * case.tokens_out / speed / 3600, rel=0.02)


def test_the_recipe_counts_only_the_users_that_the_cache_holds(printed_by):
    """Our H100 had cache for 29,248 tokens, and gave these 128 users 1,399 tokens a second."""
    users, speed, _ = printed_by(CONFIG=config("Qwen3-32B"), PROMPT_TOKENS=256, ANSWER_TOKENS=512)
    assert users == pytest.approx(29_248 / 768, rel=0.1)
    assert speed == pytest.approx(1399, rel=0.25)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Qwen3-30B-A3B", "experts"),
        ("Mixtral-8x7B", "experts"),
        ("Llama-3.1-405B-FP8", "quantized"),
        ("Qwen3.5-27B", "vision"),
        ("Llama-3.3-70B", "131 GiB of weights leave no room"),
    ],
)
def test_the_recipe_refuses_what_it_cannot_estimate(name, words, printed_by):
    with pytest.raises(SystemExit, match=words):
        printed_by(CONFIG=config(name))


@pytest.fixture
def recorded(root):
    return json.loads((root / "notebooks/recorded.json").read_text())


def test_the_lesson_runs_on_a_gpu_without_a_data_sheet(recorded, tmp_path, monkeypatch, capsys):
    recorded["small_dense"]["gpu"] = "Z900"
    (tmp_path / "recorded.json").write_text(json.dumps(recorded))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lesson, "start", lambda fetch: None)  # it would change this process
    exec("\n".join(CELLS), {"__name__": "lesson"})
    text = capsys.readouterr().out
    assert "no data sheet for the Z900" in text
    assert "Llama-3.1-8B on one Z900" in text
    assert "With our solution: The estimate is within" in text


def test_the_peaks_of_an_unknown_gpu_are_guessed_from_its_runs():
    """These times are twice those of our H100."""
    loads = [
        {"input_tokens": 512, "tpot_ms": 12.94, "ttft_ms": 38},
        {"input_tokens": 8000, "tpot_ms": None, "ttft_ms": 428.7},
    ]
    recorded = {
        "small_dense": {"gpu": "Z900", "models": {"Llama-3.1-8B": {"loads": loads}}},
        "dense_and_experts": {"gpu": "H200"},
        "repeated": {"gpu": "Z901"},
    }
    guessed = lesson.data_sheet(recorded, "small_dense")
    assert (guessed.bandwidth_gb_s, guessed.tflops) == pytest.approx((3350 / 2, 989 / 2), rel=0.01)
    assert lesson.data_sheet(recorded, "dense_and_experts") == memory.gpu("H200")
    with pytest.raises(InputError, match="--parts small_dense"):
        lesson.data_sheet(recorded, "repeated")
