"""The report as a whole, and the command."""

import json
import os
import pwd
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from shardlab import doctor
from shardlab.cli import main


def test_a_healthy_laptop_raises_no_alarm(machine):
    report = doctor.examine()
    assert {check.status for check in report.checks} <= {"ok", "note"}
    assert repr(report) == str(report)
    assert "Problems: none." in str(report)


def test_lines_wrap_but_commands_do_not():
    command = "`export no_proxy=localhost,127.0.0.1 NO_PROXY=localhost`"
    check = doctor.Check("proxy", "problem", "word " * 60, f"{'word ' * 6}{command}")
    report = doctor.Report((check,))
    assert max(map(len, str(report).splitlines())) in range(95, 101)
    assert command in str(report)
    assert report.problems == report.checks


def test_nothing_private_is_shown(machine):
    other = next(
        user.pw_name
        for user in pwd.getpwall()
        if user.pw_uid >= 1000 and user.pw_uid != os.getuid()
    )
    machine.set(HF_TOKEN="a-mirrors-credential")
    machine.program(
        "apptainer",
        f"printf '\\033[31mred\\007\\377 hf_{'x' * 34} a-mirrors-credential https://me:word@host "
        f"/scratch/{other}/a /home/carol/b {machine.home}/c {machine.home}2'; exit 1",
    )
    paths = "/scratch/[user]/a /home/[user]/b ~/c"
    found = machine.expect("containers", "problem", " red", paths).found
    assert found.isprintable()
    for private in ("[31m", "xxxx", "credential", "word", "~2"):
        assert private not in found


def test_a_crash_or_a_hang_spares_the_other_checks(machine):
    machine.set(SLURM_CPUS_ON_NODE="many")
    machine.program("nvidia-smi", f"echo $$ >> {machine.folder}/pids; exec /bin/sleep 60")
    os.mkfifo(machine.token)  # reading it blocks, as on a dead file system
    try:
        checks = {check.name: check for check in doctor.examine(timeout_s=0.7).checks}
    finally:
        machine.token.write_text("")
    assert "o answer in time" in checks["driver"].found
    assert "ValueError" in checks["limits"].found
    unknown = {name for name in checks if checks[name].status == "unknown"}
    assert unknown == {"driver", "gpus", "limits", "token"}
    (pid,) = (machine.folder / "pids").read_text().split()
    hung = [child for child in psutil.Process().children() if child.pid == int(pid)]
    _, still_alive = psutil.wait_procs(hung, timeout=30)
    assert not still_alive


@pytest.mark.parametrize("seconds", ["0", "nan", "soon"])
def test_a_bad_time_out_is_bad_input(machine, seconds):
    assert main(["doctor", "--timeout", seconds]) == 2


@pytest.mark.parametrize("seconds", ["inf", "-inf", "nan", "1e300"])
def test_an_endless_time_out_is_refused_with_the_limits(machine, seconds, capsys):
    assert main(["doctor", f"--timeout={seconds}"]) == 2
    assert "Give more than 0, and 3600 at most." in capsys.readouterr().err


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_the_command_in_a_base_install_changes_nothing_and_exits_0_with_problems(machine, root):
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.name not in ("torch", "transformers", "vllm", "numpy"):
            (machine.site / package.name).symlink_to(package)
    machine.set(PYTHONPATH=f"{machine.site}:{root / 'helpers'}", TMPDIR=machine.home)
    before = modification_times(machine.home)
    command = [sys.executable, "-S", "-m", "shardlab", "doctor", "a/absent", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=machine.home)
    assert (done.returncode, done.stderr) == (0, "")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["packages"]["status"] == "note"
    assert "Not installed: torch, transformers" in checks["packages"]["found"]
    assert checks["models"]["status"] == "problem"
    assert "unknown" not in {check["status"] for check in checks.values()}
    assert modification_times(machine.home) == before
