"""Each lab gets two different right answers and its usual wrong ones.

One right answer of each is also the solution in its lesson, which tests/lessons runs.
"""

import os
import re

import psutil
import pytest

from shardlab import lesson
from shardlab.exercises import labs, verdicts


@pytest.fixture(scope="module")
def settings():
    before = dict(os.environ)
    yield lesson.start()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def in_a_course_copy(tmp_path, monkeypatch):
    folder = tmp_path / "my course"
    folder.mkdir()
    monkeypatch.chdir(folder)


class Tries:
    """A learner's tries at one lab. No try may leave a process behind."""

    def __init__(self, name, **given):
        self.lab = labs.LABS[name]
        self.given = given

    def judge(self, answer):
        before = set(psutil.Process().children())
        result = labs.verdict(self.lab, answer, **self.given)
        assert set(psutil.Process().children()) <= before
        return result

    def right(self, answer, words=""):
        verdict, reply = self.judge(answer)
        assert verdict == verdicts.RIGHT, reply
        assert re.search(words, reply), reply

    def wrong(self, answer, words):
        verdict, reply = self.judge(answer)
        assert verdict == verdicts.WRONG, reply
        assert re.search(words, reply, re.DOTALL), reply
        assert reply.endswith(("?", "print(config).", ".log.")), "a wrong try gets a question"

    def not_tried(self, answer):
        assert self.judge(answer)[0] == verdicts.NOT_TRIED

    def not_checked(self, answer, way_out):
        verdict, reply = self.judge(answer)
        assert verdict == verdicts.NOT_CHECKED, reply
        assert way_out in reply


@pytest.fixture(scope="session")
def tries():
    return Tries
