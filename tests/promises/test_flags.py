"""Each flag of release 2eace0f still works.

Its commands.txt uses them all. A line has the exit status that the release gave, and the command.
"""

import shlex
from pathlib import Path

import pytest

from shardlab.cli import main

LINES = (Path(__file__).parent / "2eace0f/commands.txt").read_text().splitlines()


@pytest.mark.parametrize("line", LINES)
def test_a_released_command_ends_as_it_did(line, request, tmp_path, monkeypatch, capsys):
    status, *words = shlex.split(line)
    if "SERVER" in words:
        words[words.index("SERVER")] = str(request.getfixturevalue("stand_in_server"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))  # without Slurm, `stop --all` ends no real job
    Path("in.csv").write_text("text,role\nHello,Be brief\nGoodbye,Be kind\n")
    Path("job.log").write_text("CUDA out of memory\n")

    assert main(words) == int(status)
    # Some commands need a job or a model, and fail without it. None may fail for its flags.
    assert "--help" not in capsys.readouterr().err
