"""Run a command, and end all its processes when it ends, when its owner ends, or on SIGTERM.

A killed notebook kernel runs no clean-up code, so a separate process has to clean up.

Usage: python -m shardlab.plumbing.lifeline OWNER_PID FOLDER COMMAND...
With owner 0, the command has no owner. FOLDER, unless it is empty text, is removed at the end.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

import psutil

GRACE_S = 10  # between SIGTERM and SIGKILL
_POLL_S = 0.2
_CANNOT_RUN = 127  # a shell's status for a command that it cannot find
_PR_SET_CHILD_SUBREAPER = 36


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _adopt_orphans() -> None:
    """Make orphaned descendants our children instead of init's, so that none is missed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _collect_orphans(child_pid: int) -> None:
    """Until then, an orphan that has ended stays a zombie, and Slurm waits for it to go."""
    if sys.platform == "linux":
        only_look = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (ended := os.waitid(os.P_ALL, 0, only_look)) and ended.si_pid != child_pid:
            os.waitpid(ended.si_pid, 0)


def _signal_descendants(number: signal.Signals, wait_s: float) -> None:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    psutil.wait_procs(descendants, timeout=wait_s)


def _end_descendants() -> None:
    _signal_descendants(signal.SIGTERM, wait_s=GRACE_S)
    while psutil.Process().children():
        _signal_descendants(signal.SIGKILL, wait_s=1)


def main(owner_pid: str, folder: str, *words: str) -> int:
    stop_requested = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop_requested.set())
    _adopt_orphans()
    try:
        owner = psutil.Process(int(owner_pid) or None)  # None is this process, which stays alive
        child = subprocess.Popen(words)
        while child.poll() is None and alive(owner):
            _collect_orphans(child.pid)
            if stop_requested.wait(_POLL_S):
                break
        return 1 if child.returncode is None else child.returncode
    except (OSError, psutil.NoSuchProcess) as error:
        print(f"Error: cannot run {words[0]}: {error}", file=sys.stderr)
        return _CANNOT_RUN
    finally:
        _end_descendants()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def command(words: Sequence[str], owner_pid: int = 0, folder: str = "") -> list[str]:
    """The command that runs `words` through this module."""
    return [sys.executable, "-P", "-m", __spec__.name, str(owner_pid), folder, *words]


def spawn(words: list[str], owner_pid: int, folder: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start `words` through this module. `options` are those of `subprocess.Popen`.

    It gets a session of its own, so that it misses the signals meant for a notebook's kernel.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen(command(words, owner_pid, folder), start_new_session=True, **options)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
