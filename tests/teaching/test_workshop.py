"""A whole workshop where namespaces are forbidden. This runs at_a_site.py."""

import os
import subprocess
from pathlib import Path

import other_users
import pytest

from shardlab import hub

pytestmark = pytest.mark.full


def test_from_one_site_file_to_a_class_in_the_instructors_table(
    unavailable, vllm_installed, tmp_path
):
    if os.geteuid() != 0:
        unavailable("this needs root, to act as three users")
    models = tmp_path / "models"
    subprocess.run(["shardlab", "fetch", hub.SMALL_MODEL, "--into", models], check=True)
    inner_test = Path(__file__).with_name("at_a_site.py")
    other_users.run_in_namespaces(inner_test, {"STAGED_MODELS": str(models)}, tmp_path / "log")
