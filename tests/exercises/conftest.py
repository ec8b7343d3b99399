"""A learner's tries at a check, and the clusters that the labs' jobs go to.

No answer here is read from a check's key. An exercise gets a right answer that is worked out in
another way, and each typical mistake as a learner would make it. A lab gets its usual wrong
answers, and a right one that is not the lesson's solution, which tests/lessons runs.
"""

import contextlib
import io
import os
import re
from pathlib import Path

import nbformat
import psutil
import pytest

from shardlab import cluster, exercises, hub, lesson
from shardlab.cluster import Cluster
from shardlab.vllm import engine_options
from shardlab_dev.running import LESSONS

VERDICT = re.compile(r"^(Not tried yet|Right|Not yet|Not checked)\. (.*)\n", re.M | re.S)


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
    monkeypatch.setattr(exercises, "_solved_labs", set())


class Tries:
    """A learner's tries at one exercise or lab. No try may leave a process behind."""

    def __init__(self, name, **given):
        self.name = name
        self.given = given

    def judge(self, answer):
        """The verdict and the reply that `check` prints."""
        before = set(psutil.Process().children())
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exercises.check(self.name, answer, **self.given)
        assert set(psutil.Process().children()) <= before
        return VERDICT.search(printed.getvalue()).groups()

    def right(self, answer, words=""):
        verdict, reply = self.judge(answer)
        assert verdict == "Right", reply
        assert re.search(words, reply), reply

    def wrong(self, answer, words, never=None):
        """`never` is a pattern for advice that would point the wrong way."""
        verdict, reply = self.judge(answer)
        assert verdict == "Not yet", reply
        assert re.search(words, reply, re.DOTALL), reply
        assert not (never and re.search(never, reply)), reply
        if self.name in exercises.LABS:
            assert reply.endswith(("?", "print(config).", ".log.")), "a wrong try gets a question"

    def not_tried(self, answer):
        assert self.judge(answer)[0] == "Not tried yet"

    def not_checked(self, answer, way_out):
        verdict, reply = self.judge(answer)
        assert verdict == "Not checked", reply
        assert way_out in reply


@pytest.fixture(scope="session")
def tries():
    return Tries


@pytest.fixture(scope="module")
def site(request, settings, unavailable, vllm_installed, forbidden_namespaces):
    """The practice cluster. A test can ask for the other kind with the parameter "loopback"."""
    with pytest.MonkeyPatch.context() as patch:
        if getattr(request, "param", "") == "loopback":
            patch.setenv("PATH", str(forbidden_namespaces), prepend=os.pathsep)
        connection = cluster.connect(settings)
    if connection.kind != "practice":
        unavailable("the practice cluster cannot start here")
    yield connection
    connection.close()


@pytest.fixture
def with_stand_in(site, root):
    """The same cluster, where vLLM is a stand-in that starts at once."""
    stand_in = str(root / "tests/cluster/stand_in")
    path = f"{stand_in}{os.pathsep}{site._env['PATH']}"
    env = {**site._env, "PATH": path, "SHARDLAB_FIRST_ON_PATH": stand_in}
    yield Cluster("practice", site.model, site.flags, env, site._practice)
    assert site.run(["squeue", "--noheader"]) == ""


@pytest.fixture
def without_slurm(stand_in_env):
    """A connection whose jobs are local processes, with the stand-in for vLLM."""
    flags = engine_options.cpu_options().flags()
    return Cluster("local", hub.SMALL_MODEL, flags, os.environ | stand_in_env)


@pytest.fixture(scope="session")
def lesson_cell():
    """The one cell of a lesson that has this text, without its %%writefile line."""

    def find(number, text):
        cells = nbformat.read(LESSONS[number], 4).cells
        (source,) = [cell.source for cell in cells if text in cell.source]
        return re.sub(r"\A%%writefile.*\n", "", source)

    return find


@pytest.fixture
def saved():
    """Write a job script, and return its name."""

    def save(text):
        Path("job.sbatch").write_text(text)
        return "job.sbatch"

    return save
