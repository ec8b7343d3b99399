from pathlib import Path

import numpy as np
import pytest

from shardlab import ShardlabError, exercises
from shardlab.exercises.labs import lab, shell
from shardlab.exercises.verdicts import NOT_TRIED, RIGHT, WRONG


@pytest.mark.parametrize("name", exercises._ALL)
def test_each_check_tells_every_kind_of_answer_apart(name):
    exercise = exercises._ALL[name]
    assert exercise.judge(...)[0] == NOT_TRIED
    if exercise.cases:
        assert exercise.judge(lambda *_: ...)[0] == NOT_TRIED
    assert exercise.judge(exercise.right)[0] == RIGHT
    assert len(exercise.mistakes) >= 3
    for mistake, reply in exercise.mistakes:
        assert exercise.judge(mistake) == (WRONG, reply)
    for nonsense in (
        object(),
        "text",
        -1.5,
        [],
        {},
        lambda: 1,
        lambda *_: None,
        lambda *_: np.zeros((2, 2)),
    ):
        assert exercise.judge(nonsense)[0] == WRONG


def rounded_bubble(stages, batches):
    return round((stages - 1) / (batches + stages - 1), 2)


def offloaded_in_sorted_order(device_map):
    return sorted(name for name, device in device_map.items() if isinstance(device, str))


def flags_with_equals_signs(rank, socket):
    role = "--headless" if rank else f"--uds={socket}"
    return [role, f"--node-rank={rank}"]


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("where-to-download", " C "),
        ("layout", [4, 5]),
        ("tp-sizes", {4, 2, 1}),
        ("kv-bytes", np.int64(262144)),
        ("kv-bytes", (262, 144)),
        ("kv-bytes", "262,144"),
        ("context-for-users", (4, 000)),
        ("weights-gib", 61),
        ("tp-sizes", [4, 2, 1]),
        ("where-to-curl", "b."),
        ("which-format", "GPTQ"),
        ("context-for-users", 3968),
        ("bubble", rounded_bubble),
        ("offloaded", offloaded_in_sorted_order),
        ("rank-flags", flags_with_equals_signs),
    ],
)
def test_answers_may_take_any_natural_form(name, answer, capsys):
    exercises.check(name, answer)
    assert capsys.readouterr().out.startswith(f"{RIGHT}. ")


def test_a_learners_error_is_reported_without_stopping_the_notebook(capsys):
    exercises.check("bubble", lambda stages, batches: stages / 0)
    assert "ZeroDivisionError" in capsys.readouterr().out


def test_a_solution_is_silent_when_right_and_fails_when_wrong(capsys):
    exercises.confirm("layout", (4, 5))
    assert capsys.readouterr().out == ""
    with pytest.raises(ShardlabError, match="fails"):
        exercises.confirm("layout", (5, 4))


def test_a_labs_solution_does_not_run_once_the_learner_has_solved_it(monkeypatch, capsys):
    tries = []

    def run(answer, device):
        tries.append(answer)
        if answer != "right":
            raise lab.NotYet("Why?")
        return f"It ran on {device}."

    monkeypatch.setitem(exercises.LABS, "a-lab", run)
    monkeypatch.setattr(exercises, "_solved_labs", set())
    exercises.check("a-lab", ..., device="cpu")
    exercises.check("a-lab", "wrong", device="cpu")
    exercises.confirm("a-lab", "right", device="cpu")
    exercises.check("a-lab", "right", device="cpu")
    exercises.confirm("a-lab", "right", device="cpu")
    assert tries == ["wrong", "right", "right"]
    beginnings = [line[:9] for line in capsys.readouterr().out.splitlines()]
    assert beginnings == ["Not tried", "Not yet. ", "With our ", "Right. It", "You have "]


@pytest.mark.parametrize(
    ("name", "answer", "verdict"),
    [
        ("class-of-30", 3.9, WRONG),
        ("context-for-users", 3968, RIGHT),
        ("context-for-users", 4040, WRONG),
    ],
)
def test_an_answer_that_is_only_close_is_wrong(name, answer, verdict):
    assert exercises._ALL[name].judge(answer)[0] == verdict


def test_a_check_without_its_arguments_says_where_to_find_them():
    with pytest.raises(ShardlabError, match="solution's last line"):
        exercises.check("room-for-a-crowd", "vllm serve x")


def test_a_lab_reads_flags_as_vllm_does():
    words = ("serve", "m", "--tensor_parallel=2", "-pp", "3", "--kv-cache-memory", "1G")
    call = shell.Call("node", Path(), "", words)
    assert (call.tp, call.pp, call.replicas) == (2, 3, 1)
    assert call.value("--kv-cache-memory-bytes") == "1G"
