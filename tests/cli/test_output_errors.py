"""What every command does when its output cannot be written, or the system refuses a path."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab import ShardlabError, cli, memory
from shardlab.plumbing import paths

PLAN = "plan Qwen3-8B --gpu L40S"
DISK_FULL = (
    "shardlab: Cannot write the output: No space left on device. "
    "Free some space, or write to another disk.\n"
)
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full here")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def shardlab(arguments, **options):
    """Run the command in a shell, so that `arguments` can end in a redirection."""
    return subprocess.run(
        f"shardlab {arguments}", shell=True, stderr=subprocess.PIPE, text=True, **options
    )


@needs_dev_full
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "plan --help",
        PLAN,
        f"{PLAN} --json",
        "script Qwen3-8B",  # this writes more than the stream's buffer holds
        "explain job.log",
        "lessons course",
    ],
)
def test_a_full_disk_under_the_output_is_reported_once(command):
    Path("job.log").write_text("torch.OutOfMemoryError: CUDA out of memory.\n")
    done = shardlab(f"{command} > /dev/full")
    assert done.returncode == 1
    assert done.stderr.endswith(DISK_FULL)
    assert done.stderr.count("No space left") == 1


@needs_dev_full
@pytest.mark.parametrize("command", ["--help", PLAN])
def test_a_full_disk_is_reported_without_a_buffer_too(command, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    done = shardlab(f"{command} > /dev/full")
    assert (done.returncode, done.stderr) == (1, DISK_FULL)


@needs_dev_full
def test_a_chat_reports_a_full_disk_and_not_a_lost_server(stand_in_server):
    done = shardlab(f"chat --server {stand_in_server} > /dev/full", input="Hi\n")
    assert (done.returncode, done.stderr) == (1, DISK_FULL)


@needs_dev_full
@pytest.mark.parametrize(
    ("arguments", "status"),
    [(f"{PLAN} > /dev/full 2>&1", 1), ("plan 2> /dev/full", 2), ("plan 2>&-", 2)],
)
def test_the_status_is_right_even_if_no_message_can_be_written(arguments, status):
    assert shardlab(arguments).returncode == status


def test_a_closed_output_is_reported():
    done = shardlab(f"{PLAN} >&-")
    assert done.returncode == 1
    assert done.stderr == (
        "shardlab: Standard output is closed. To discard the output, send it to /dev/null.\n"
    )


@pytest.mark.parametrize("command", ["--help", PLAN])
def test_a_pipe_without_a_reader_ends_the_command_quietly(command):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    done = shardlab(command, stdout=writing_end)
    os.close(writing_end)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (OSError(errno.EACCES, "Permission denied", "a/b"), "Cannot use a/b: Permission denied."),
        (
            OSError(errno.EDQUOT, "Over quota", "a/b"),
            "Cannot write a/b: Over quota. Free some space, or write to another disk.",
        ),
        (OSError("no more ptys"), "The operating system reported an error: no more ptys."),
    ],
)
def test_any_error_of_the_system_becomes_one_line(error, line, monkeypatch, capsys):
    def fail(*_, **__):
        print("earlier output")
        raise error

    monkeypatch.setattr(memory, "plan", fail)
    assert cli.main(PLAN.split()) == 1
    assert capsys.readouterr() == ("earlier output\n", f"shardlab: {line}\n")


@pytest.mark.parametrize("address", ["~nosuchuser/x", "unix:~nosuchuser/x", "x" * 5000])
def test_an_impossible_socket_path_is_bad_input(address, capsys):
    assert cli.main(["chat", "--server", address]) == 2
    assert f"no socket at {address.removeprefix('unix:')} " in capsys.readouterr().err


def test_the_home_folder_of_an_unknown_user_is_left_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert paths.user_path("~/x") == tmp_path / "x"
    for user in ("nosuchuser", "x" * 5000, "a\0b"):
        path = paths.user_path(f"~{user}/x")
        assert str(path) == f"~{user}/x"
        assert not paths.exists(path)


def test_the_state_folder_is_never_made_under_a_literal_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "~nosuchuser/x")
    with pytest.raises(ShardlabError, match="Point XDG_STATE_HOME elsewhere"):
        paths.state_folder()
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("XDG_STATE_HOME", "~/state")
    assert paths.state_folder() == tmp_path / "state/shardlab"


def test_python_dash_m_runs_the_command():
    help_text = subprocess.check_output([sys.executable, "-m", "shardlab", "--help"], text=True)
    assert help_text.startswith("usage: shardlab")
