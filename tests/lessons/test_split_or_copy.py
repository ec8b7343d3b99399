"""Lessons 06 and 09 calculate what TP gains. They must agree with each other and the planner."""

import math
import re

import nbformat
import pytest

from shardlab import draw, memory
from shardlab_dev.running import LESSONS

TP_SIZES = (1, 2, 4)


def text_of(number):
    return "\n".join(cell.source for cell in nbformat.read(LESSONS[number], 4).cells)


def row(name, lesson):
    (figures,) = re.findall(rf"(?m)^\| {name} \|(.*)\|$", text_of(lesson))
    return [float(figure) for figure in figures.split("|")]


@pytest.fixture(scope="module")
def sums():
    """The variables of lesson 09's two cells that calculate a speed."""
    variables = {"draw": draw, "math": math, "memory": memory}
    for cell in nbformat.read(LESSONS[9], 4).cells:
        if cell.cell_type == "code" and "all_reduces" in cell.source:
            exec(cell.source, variables)
    return variables


def test_lesson_06s_table_follows_from_the_published_speeds():
    weights_gb = 2 * memory.describe("Qwen2.5-7B").parameters / 1e9
    floor_ms = 1000 * weights_gb / memory.gpu("A100-40GB").bandwidth_gb_s
    floors = [floor_ms / tp for tp in TP_SIZES]
    tpots = row("TPOT in ms, published", 6)
    speeds = row("Tokens a second, published", 6)
    assert [1000 / tpot for tpot in tpots] == pytest.approx(speeds, rel=0.01)
    assert row("The floor in ms, calculated", 6) == pytest.approx(floors, abs=0.01)
    rests = [tpot - floor for tpot, floor in zip(tpots, floors, strict=True)]
    assert row("The rest in ms", 6) == pytest.approx(rests, abs=0.01)


def test_lesson_09_takes_its_fixed_cost_from_that_table(sums):
    layers = memory.describe("Qwen2.5-7B").layers
    assert sums["LAYER_MS"] == round(row("The rest in ms", 6)[0] / layers, 2)


def test_one_users_speed_is_the_planners(sums):
    ours = sums["speeds"]["all three parts"]
    assert ours == pytest.approx(sums["speeds"]["the planner"], rel=0.1)
    assert f"TP 4 is {ours[4] / ours[1]:.1f} times as fast" in text_of(9)


def test_the_prefill_speed_is_the_planners(sums):
    tokens = 2000
    for tp, ours in zip(TP_SIZES, sums["prefill"].values(), strict=True):
        plan = memory.plan(sums["MODEL"], sums["GPU"], tp=tp, input_tokens=tokens, output_tokens=1)
        assert ours == pytest.approx(4 / tp * tokens / plan.estimate.prefill_ms, rel=0.15)


def test_on_l4s_two_pairs_have_the_most_throughput_with_long_answers():
    load = {"max_model_len": 4096, "input_tokens": 512, "output_tokens": 512}
    plan = memory.plan("Llama-3.1-8B", "L4", gpus=4, **load)
    assert (plan.replicas, plan.tp) == (2, 2)
