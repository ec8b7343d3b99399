"""The lessons after the capstone. In a file of their own, a second worker can run them."""

import lesson_proofs
import pytest

from shardlab_dev import running


@pytest.mark.slow
def test_lesson_12(tmp_path, unavailable):
    notebook = running.learners_copy(running.LESSONS[12], tmp_path / "my course")
    lesson_proofs.run_and_prove(notebook, unavailable)


@pytest.mark.slow
def test_lesson_13(tmp_path, unavailable):
    notebook = running.learners_copy(running.LESSONS[13], tmp_path / "my course")
    lesson_proofs.run_and_prove(notebook, unavailable)


@pytest.mark.slow
def test_lesson_14(tmp_path, unavailable):
    notebook = running.learners_copy(running.LESSONS[14], tmp_path / "my course")
    lesson_proofs.run_and_prove(notebook, unavailable)
