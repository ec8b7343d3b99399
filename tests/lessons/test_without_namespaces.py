"""Where the practice cluster cannot start, the lessons that use it run as local processes."""

import os
import re

import lesson_proofs
import pytest

from shardlab_dev import running

pytestmark = pytest.mark.full
FORBIDDEN_UNSHARE = "#!/bin/sh\necho 'unshare: unshare failed: Operation not permitted' >&2; exit 1"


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
def test_where_namespaces_are_forbidden(number, expected, tmp_path, vllm_installed):
    unshare = tmp_path / "unshare"
    unshare.write_text(FORBIDDEN_UNSHARE)
    unshare.chmod(0o755)
    notebook = running.learners_copy(running.LESSONS[number], tmp_path)

    lesson_proofs.run_cleanly(notebook, {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    text = lesson_proofs.printed(notebook)
    assert "forbids new namespaces" in text
    assert re.search(expected, text)
