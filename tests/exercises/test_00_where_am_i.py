"""The checks of lesson 00."""

from pathlib import Path

import pytest

from shardlab.exercises import lesson_00_where_am_i


def test_where_to_download(tries):
    exercise = tries("where-to-download")
    exercise.right("c", "where the network is")
    exercise.wrong("a", "no internet")
    exercise.wrong("b", "fills your home")
    exercise.wrong("d", "its own /tmp")
    exercise.wrong("scratch", "one letter")


# The lab.

TO_SCRATCH = "export HF_HOME=$SCRATCH/hf\nhf download $MODEL"
OFFLINE = "export HF_HOME=$SCRATCH/hf HF_HUB_OFFLINE=1\npython ask.py $MODEL"


@pytest.fixture
def lab(tries):
    return tries("offline-model")


@pytest.mark.slow
def test_a_plain_folder_is_right_too_and_is_removed_afterwards(lab):
    in_python = "from huggingface_hub import snapshot_download as d; d('$MODEL', local_dir='m')"
    lab.right((f'cd "$SCRATCH"; python -c "{in_python}"', 'python ask.py "$SCRATCH/m"'), "Paris")
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_login_node", "in_the_job", "words"),
    [
        ("hf download $MODEL", OFFLINE, "into your home"),
        ("HF_HOME=$SCRATCH\nhf download $MODEL", OFFLINE, "is it exported"),
        ("hf download HuggingFaceTB/other", OFFLINE, "login node failed"),
        ("true", OFFLINE, "no weights in"),
        (TO_SCRATCH, "export HF_HOME=$SCRATCH/hf\npython ask.py $MODEL", "tried to reach the Hub"),
        (TO_SCRATCH, "HF_HUB_OFFLINE=1 python ask.py $MODEL", "a new shell"),
        (TO_SCRATCH, OFFLINE.replace("$MODEL", "NAME"), "got 'NAME', which is neither"),
        (TO_SCRATCH, "echo Paris", "gave no answer"),
        (TO_SCRATCH, ..., "in_the_job"),
    ],
)
def test_usual_mistakes(on_login_node, in_the_job, words, lab):
    lab.wrong((on_login_node, in_the_job), words)


@pytest.mark.slow
def test_the_learners_token_stays_out_of_the_shells(lab, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_" + "a" * 34)
    lab.wrong(("env; false", OFFLINE), "login node failed")
    assert "HF_TOKEN" not in Path("logs/lab-00-login.log").read_text()
    lab.not_tried(("\n...\n", "..."))


@pytest.mark.slow
def test_commands_that_never_end_are_a_wrong_try(lab, monkeypatch):
    monkeypatch.setattr(lesson_00_where_am_i, "_TIMEOUT_S", 0.5)
    lab.wrong(("sleep 60", OFFLINE), "did not end")
