"""A class on a real JupyterHub. This runs in_a_hub.py in namespaces that have no network."""

import os
import subprocess
from pathlib import Path

import other_users
import pytest

from shardlab import hub

pytestmark = pytest.mark.full


def test_two_learners_share_one_read_only_install(root, unavailable, vllm_installed, tmp_path):
    if os.geteuid() != 0 or not (root / ".tools/jupyterhub/bin/jupyterhub").exists():
        unavailable("this needs root, to act as two users, and the JupyterHub of `make test-full`")
    models = tmp_path / "models"
    subprocess.run(["shardlab", "fetch", hub.SMALL_MODEL, "--into", models], check=True)
    inner_test = Path(__file__).with_name("in_a_hub.py")
    other_users.run_in_namespaces(inner_test, {"STAGED_MODELS": str(models)}, tmp_path / "log")
