"""The lessons with jobs, where namespaces are forbidden, and where Slurm cannot run at all."""

import os
import re

import lesson_proofs
import pytest

from shardlab_dev import running

pytestmark = pytest.mark.full


def run(number, tmp_path, *first_on_path):
    notebook = running.learners_copy(running.LESSONS[number], tmp_path)
    path = os.pathsep.join([*map(str, first_on_path), os.environ["PATH"]])
    lesson_proofs.run_cleanly(notebook, {"PATH": path})
    return lesson_proofs.printed(notebook)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (7, "(?s)1: node2.*The answer came through node1 and node2: .*Paris"),
        (8, "(?s)with history: .*Biscuit.*Not checked. There is no pretend laptop"),
        (10, "(?s)DUE TO TIME LIMIT.*The repaired job answers: .*Paris"),
        (11, "(?s)Submitted job.*198 of 200 rows answered"),
        (14, "The cause was: (small cache|batch limit)"),
        (15, "(?s)Hub: no.*With our solution: vLLM answered"),
        (16, "(?s)Submitted batch job.*rows have JSON by the schema"),
    ],
)
def test_on_loopback(number, expected, tmp_path, vllm_installed, forbidden_namespaces):
    text = run(number, tmp_path, forbidden_namespaces)
    assert "the nodes are on loopback" in text
    assert re.search(expected, text)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (7, "(?s)Not checked.*SUBMIT = True.*The answer: .*Paris"),
        (8, "(?s)with history: .*Biscuit.*Not checked"),
        (10, "The repaired job answers: .*Paris"),
        (11, "198 of 200 rows answered"),
        (14, "The cause was: (small cache|batch limit)"),
        (15, "(?s)these commands do not run.*Not checked.*checklist"),
        (16, "rows have JSON by the schema"),
    ],
)
def test_as_local_processes(number, expected, tmp_path, vllm_installed):
    broken = tmp_path / "slurmctld"
    broken.write_text("#!/bin/sh\necho 'slurmctld: fatal: it is broken' >&2; exit 1")
    broken.chmod(0o755)
    text = run(number, tmp_path, tmp_path)
    assert re.search("it is broken.*\nJobs will run as local processes", text)
    assert re.search(expected, text)
