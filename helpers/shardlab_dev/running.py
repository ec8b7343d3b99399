"""Run one lesson as a learner would get it, under nbmake, and watch its processes and ports."""

import contextlib
import ipaddress
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardlab.plumbing.units import GIB
from shardlab.teaching import course_copy, selection

LESSONS = selection.lessons()
MARK = "SHARDLAB_RUN"  # a variable that every process of one run inherits
CELL_TIMEOUT_S = 900
SAMPLE_INTERVAL_S = 1
EXIT_TIMEOUT_S = 20  # how long a lesson's processes may take to end after its kernel


@dataclass(frozen=True)
class Run:
    notebook: Path  # with its outputs
    passed: bool
    report: str
    seconds: float
    peak_gib: float
    left_running: list[str]
    open_ports: set[str]


def marked(mark: str) -> list[psutil.Process]:
    """The processes whose MARK variable is `mark`, even if their parent has ended."""
    found = []
    for process in psutil.process_iter(["environ"]):
        environment = process.info["environ"] or {}
        if environment.get(MARK) == mark:
            found.append(process)
    return found


def _memory_gib(processes: Iterable[psutil.Process]) -> float:
    """The proportional set size, which counts a library once however many processes share it."""
    total_bytes = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total_bytes += process.memory_full_info().pss
    return total_bytes / GIB


def _open_ports(processes: Iterable[psutil.Process]) -> set[str]:
    """The ports on which these processes listen, and which another machine could reach."""
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                address = connection.laddr
                listens = connection.status == psutil.CONN_LISTEN
                if listens and not ipaddress.ip_address(address.ip).is_loopback:
                    found.add(f"{process.name()} on {address.ip}, port {address.port}")
    return found


def _still_running(processes: Iterable[psutil.Process]) -> list[str]:
    """The command lines of the processes that do not end in time."""
    _, alive = psutil.wait_procs(list(processes), timeout=EXIT_TIMEOUT_S)
    command_lines = []
    for process in alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                command_lines.append(" ".join(process.cmdline()))
    return command_lines


def _nbmake_command(notebook: Path) -> list[str]:
    command = [sys.executable, "-m", "pytest", "--nbmake", "--overwrite"]
    command += [f"--nbmake-timeout={CELL_TIMEOUT_S}"]
    command += ["-p", "no:cacheprovider", "-c", os.devnull]
    return [*command, notebook.name]


def variables(mark: str) -> dict[str, str]:
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "SPT_NOENV": "1",  # vLLM renames its processes, which would otherwise overwrite the mark
        MARK: mark,
    }


def learners_copy(lesson: Path, folder: Path) -> Path:
    """Copy the course to `folder`, unless it is there, and return the copy of `lesson`."""
    course_copy.copy(folder)
    return folder / "notebooks" / lesson.name


def run_in_place(
    notebook: Path, env: Mapping[str, str] | None = None, measure: bool = False
) -> Run:
    """Run a lesson in a copy of the course, and write its outputs into the notebook."""
    mark = uuid.uuid4().hex
    environment = variables(mark) | dict(env or {})
    report = notebook.parents[1] / "nbmake.log"
    seen: set[psutil.Process] = set()
    open_ports: set[str] = set()
    peak_gib = 0.0

    started = time.monotonic()
    with report.open("w") as file:
        nbmake = subprocess.Popen(
            _nbmake_command(notebook),
            cwd=notebook.parent,
            env=environment,
            stdout=file,
            stderr=file,
        )
    while nbmake.poll() is None:
        descendants = psutil.Process(nbmake.pid).children(recursive=True)
        processes = {*marked(mark), *descendants}
        seen |= processes
        open_ports |= _open_ports(processes)
        if measure:
            peak_gib = max(peak_gib, _memory_gib(processes))
        time.sleep(SAMPLE_INTERVAL_S)
    seconds = time.monotonic() - started

    left_running = _still_running({*seen, *marked(mark)})
    return Run(
        notebook=notebook,
        passed=nbmake.returncode == 0,
        report=report.read_text(),
        seconds=seconds,
        peak_gib=peak_gib,
        left_running=left_running,
        open_ports=open_ports,
    )


def run(
    lesson: Path, folder: Path, env: Mapping[str, str] | None = None, measure: bool = False
) -> Run:
    """Copy the course to `folder`, unless it is there, and run the copy of `lesson`."""
    return run_in_place(learners_copy(lesson, folder), env, measure)
