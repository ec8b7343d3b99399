"""Started by test_workshop.py: an instructor and two learners, none of whom is root."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lesson_proofs
import nbformat
import other_users
import psutil
import pytest
from other_users import CLASS, sh

from shardlab import hub

USERS = {"teacher": 61000, "learner1": 61001, "learner2": 61002}
SITE = CLASS / "project/class.toml"
SITE_TEXT = f"""
account = "ws_2027"
partition = "l40s"
gpu = "L40S"
lessons = [0, 1, 5, 6, 7]
lesson_model = "{hub.SMALL_MODEL}"
models = "/srv/project/models"
progress = "/srv/project/progress"
scratch = "/srv/scratch"
"""


@pytest.fixture
def machine(root):
    other_users.set_up(root, USERS)
    sh("hostname", "gpu-node-17")  # a name that does not lead to loopback
    SITE.parent.mkdir()
    os.chown(SITE.parent, USERS["teacher"], USERS["teacher"])
    SITE.write_text(SITE_TEXT)
    # Linux gives no user namespace to a process whose root folder has been changed.
    (CLASS / "root").mkdir()
    sh("mount", "--rbind", "/", CLASS / "root")
    os.chroot(CLASS / "root")
    os.chdir("/")


def run(user, *command, status=0, **variables):
    home = CLASS / user
    env = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", **variables}
    env |= {"HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}
    ids = {"user": USERS[user], "group": USERS[user], "extra_groups": []}
    done = subprocess.run(
        command, env=env, cwd=home, umask=0o077, capture_output=True, text=True, **ids
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def work_through_lesson_07(user, wrong_tries):
    run(user, "shardlab", "kernel", "--site", SITE)
    run(user, "shardlab", "lessons", "course", "--site", SITE)
    path = CLASS / user / "course/notebooks/07_several_nodes.ipynb"
    notebook = nbformat.read(path, 4)
    cells = notebook.cells
    lab = next(n for n, cell in enumerate(cells) if "lab" in cell.metadata.get("tags", []))
    # As by the lab's hints, both learners' ranks meet on vLLM's default port.
    script = cells[-1].source.replace(' --master-port "$PORT"', "")
    assert "--master-port" not in script
    check = cells[lab + 1].source.replace("...", '"my_job.sbatch"')
    tries = [*[check] * wrong_tries, f"%%writefile my_job.sbatch\n{script}", check]
    cells[lab + 1 :] = map(nbformat.v4.new_code_cell, tries)
    path.write_text(nbformat.writes(notebook))
    try:
        run(user, sys.executable, "-m", "shardlab.teaching.execute", path)
    except AssertionError:  # the notebook goes with the namespaces, so show its error now
        outputs = lesson_proofs.outputs_of(path)
        errors = ["\n".join(output.traceback) for output in outputs if "traceback" in output]
        pytest.fail("\n".join([lesson_proofs.printed(path), *errors]), pytrace=False)
    return lesson_proofs.printed(path)


def test_a_workshop(machine, eventually):
    assert "not permitted" in run("learner1", "unshare", "--user", "true", status=1)
    assert re.search("PROBLEM +staged", run("teacher", "shardlab", "doctor", "--site", SITE))
    run("teacher", "shardlab", "fetch", "--site", SITE, HF_HUB_CACHE=str(CLASS / "models"))
    run("teacher", "shardlab", "rehearse", "--site", SITE, "--folder", "rehearsal")
    report = (CLASS / "teacher/rehearsal/report.md").read_text()
    assert "5 of 5 lessons passed.\n" in report
    assert "PROBLEM" not in report
    assert re.search(r"07_several_nodes \| passed \| \d+ \| practice cluster, on loopback", report)

    with ThreadPoolExecutor() as pool:
        texts = list(pool.map(work_through_lesson_07, ["learner1", "learner2"], [0, 1]))
    for text in texts:
        assert "Your instructor sees the name, time and outcome" in text
        assert re.search("Right. The answer came through node1 and node2: .*Paris", text), text

    status = ["shardlab", "lessons", "--status", "--site", SITE]
    table = run("teacher", *status)
    assert re.search(r"learner1 +1 of 5 .* solved, 1 try\n", table)
    assert re.search(r"learner2 +1 of 5 .* solved, 2 tries\n", table)
    assert "teacher" not in table, "a rehearsal leaves no line"
    assert "Only the instructor" in run("learner1", *status, status=2)
    eventually(lambda: all(one.uids().real == 0 for one in psutil.process_iter()))
