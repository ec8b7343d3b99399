import json
import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def project(monkeypatch):
    """The working folder, which every user may enter, as on project storage."""
    folder = Path(tempfile.mkdtemp(prefix="class of 2027 ", dir="/tmp"))
    folder.chmod(0o755)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("SHARDLAB_SITE", raising=False)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def class_file(project):
    """Write a site file with these keys, and return its path."""

    def write(**keys):
        path = project / "class.toml"
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        path.chmod(0o644)
        return str(path)

    return write
