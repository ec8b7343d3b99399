"""The lessons after the capstone. In a file of their own, a second worker can run them."""

import lesson_proofs
import pytest

from shardlab_dev import running


@pytest.mark.slow
@pytest.mark.parametrize("lesson", running.LESSONS[12:], ids=lambda lesson: lesson.stem)
def test_lesson(lesson, tmp_path, unavailable):
    notebook = running.learners_copy(lesson, tmp_path / "my course")
    lesson_proofs.run_and_prove(notebook, unavailable)
