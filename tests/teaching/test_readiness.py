"""`shardlab doctor --site`, and the question that `serve --dry-run` puts to Slurm."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab import hub, sites
from shardlab.cli import main
from shardlab.cluster.practice import programs
from shardlab.models import files
from shardlab.teaching import access, classroom, progress, readiness


@pytest.fixture(autouse=True)
def small_install(project, monkeypatch):
    """An environment that every user can run, whose Python is a link, as in any environment."""
    earlier_umask = os.umask(0o022)
    for name in ("base/bin/python3", "base/lib/os.py", "env/lib/torch/a.py", "code/__init__.py"):
        (project / name).parent.mkdir(parents=True)
        (project / name).touch()
    (project / "base/bin/python3").chmod(0o755)
    (project / "env/python").symlink_to("../base/bin/python3")
    monkeypatch.setattr(sys, "executable", str(project / "env/python"))
    monkeypatch.setattr(sys, "prefix", str(project / "env"))
    monkeypatch.setattr(readiness.sysconfig, "get_path", lambda _: str(project / "base/lib"))
    monkeypatch.setattr(readiness.shardlab, "__file__", str(project / "code/__init__.py"))
    monkeypatch.setattr(readiness, "COURSE", project)
    yield
    os.umask(earlier_umask)


@pytest.fixture
def found(class_file):
    """The statuses and texts of one kind of check, for a site file with these keys."""

    def examine(name, **keys):
        report = readiness.examine_class(classroom.load(class_file(**keys)))
        checks = [check for check in report.checks if check.name == name]
        return " ".join(f"[{check.status}] {check.found} {check.fix}" for check in checks)

    return examine


def stage(model):
    repository = Path("models", f"models--{model.replace('/', '--')}")
    (repository / "snapshots/c0ffee").mkdir(parents=True)
    for name in ("config.json", "model.safetensors", *files.USUAL_FILES):
        (repository / "snapshots/c0ffee" / name).write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("c0ffee")


def test_a_python_under_a_private_home_is_a_problem(found, project, monkeypatch):
    assert found("its python").startswith("[ok]")
    monkeypatch.setenv("HOME", str(project / "base"))
    (project / "base").chmod(0o700)
    text = found("its python")
    assert text.startswith("[problem] Learners need the Python")
    assert "Only its owner can enter ~" in text
    assert "make setup PYTHON=" in text
    assert "chmod" not in text
    assert found("install").startswith("[ok]"), "its advice would not help"


def test_one_closed_file_deep_in_the_install_is_found(found, project):
    assert found("install").startswith("[ok]")
    (project / "env/lib/torch/a.py").chmod(0o600)
    assert "[problem]" in found("install")
    assert "torch/a.py" in found("install")


def test_the_advice_opens_the_install_and_nothing_beside_it(found, project):
    progress.prepare(Path("lines"))
    subprocess.run(["chmod", "-R", "go=", "env"], check=True)
    project.chmod(0o700)
    for name in ("its python", "install"):
        subprocess.run(["bash", "-c", found(name).split("`")[1]], check=True)
    assert found("install").startswith("[ok]")
    assert found("progress", progress="lines").startswith("[ok]")


@pytest.mark.parametrize("mode", [0o700, 0o711, 0o744, 0o750, 0o755])
@pytest.mark.parametrize("closed", ["base", "base/bin", "base/bin/python3", "env"])
def test_the_verdict_is_what_another_user_meets(mode, closed, project, unavailable):
    if os.geteuid() != 0:
        unavailable("acting as another user needs root")
    (project / closed).chmod(mode)
    python = project / "env/python"
    test = ["test", "-r", python, "-a", "-x", python]
    can = subprocess.run(test, user=61001, group=61001, extra_groups=[]).returncode == 0
    assert can == (access.worst(access.to_reading(python)) is None)


def test_a_folder_for_a_shared_group_is_only_a_note(found, project, unavailable):
    if os.geteuid() != 0:
        unavailable("giving a folder to any group needs root")
    os.chown(project / "env", -1, 61001)
    (project / "env").chmod(0o750)
    assert found("install").startswith("[note] Learners need the install. Only its owner and the")


def test_the_models_must_be_staged_and_readable_whatever_the_instructor_has(found):
    keys = {"models": "models", "lessons": [0]}
    stage(hub.GPU_MODEL)
    assert f"lacks {hub.SMALL_MODEL}." in found("staged", **keys)
    stage(hub.SMALL_MODEL)
    assert found("staged", **keys).startswith("[ok]")
    next(Path("models").rglob("model.safetensors")).chmod(0o600)
    assert found("staged", **keys).startswith("[problem]")


def test_a_base_in_the_instructors_own_folder_is_a_problem(found, project, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project / "config"))
    sites.own_folder().mkdir(parents=True)
    (sites.own_folder() / "mine.toml").touch()
    assert found("site file", based_on="mine").startswith("[problem] It is based on")


def test_scratch_and_the_progress_folder_must_take_a_learners_files(found, project):
    Path("shared").mkdir()
    assert "chmod o+wx,+t" in found("kernel", scratch=str(project / "shared"))
    assert "[problem]" not in found("kernel", scratch=f"{project}/$USER")
    assert "mkdir -m 1777" in found("kernel", scratch=str(project / "new"))
    assert not Path("new").exists()
    Path("lines").mkdir()
    assert "shardlab fetch --site" in found("progress", progress="new")
    assert "chmod 1733" in found("progress", progress="lines")
    assert "another folder for each user" in found("progress", progress="~/lines")
    progress.prepare(Path("lines"))
    assert found("progress", progress="lines").startswith("[ok]")


def test_what_a_later_step_would_refuse_is_found_now(found, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    monkeypatch.setenv("ONLY_MINE", str(project))
    assert found("kernel", scratch="$ONLY_MINE").startswith("[problem] The kernel would not start")
    Path(".bash_profile").write_text(f"export ONLY_MINE='{project}'\n")
    assert found("kernel", scratch="$ONLY_MINE").startswith("[ok]")
    assert "says: lod: command not found" in found("kernel", setup=["lod gcc"])
    assert "[problem] Learners cannot copy" in found("lessons", gpu="L4OS")
    assert "[problem] The site file's venv" in found("install", venv="/project/course/.venv")
    assert "logo.PNG does not exist" in found("site file", logo="logo.PNG")


def test_a_learners_doctor_asks_for_no_model_that_is_not_staged(class_file, monkeypatch):
    monkeypatch.setenv("SHARDLAB_SITE", class_file(lessons=[0, 7]))
    assert hub.needed(on_gpu=True) == [hub.SMALL_MODEL, hub.GPU_MODEL]
    class_file(lessons=[0, 4])
    assert hub.needed(on_gpu=False) == [hub.SMALL_MODEL, hub.VISION_MODEL]


@pytest.mark.slow
def test_the_kind_of_practice_cluster_is_named(found, forbidden_namespaces, monkeypatch):
    assert found("practice").startswith("[ok] Its nodes get networks of their own")
    monkeypatch.setenv("PATH", str(forbidden_namespaces), prepend=os.pathsep)
    assert found("practice").startswith("[note] Namespaces do not work here")
    monkeypatch.setattr(programs, "nss_wrapper", lambda: None)
    assert found("practice").startswith("[problem] It cannot start.")
    assert found("practice", lessons=[0, 7], submit=True).startswith("[ok] No lesson")
    assert found("practice", lessons=[10], submit=True).startswith("[problem]")


@pytest.fixture
def as_the_real_cluster(practice, monkeypatch):
    monkeypatch.setenv("PATH", str(practice.commands), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_CONF", str(practice.folder / "slurm.conf"))


@pytest.mark.slow
def test_slurm_is_asked_about_the_request(found, as_the_real_cluster):
    assert found("request", partition="practice").startswith("[ok] Slurm accepts")
    assert "Invalid partition" in found("request", partition="gpu")
    assert "[problem]" in found("request", reservation="monday")
    keys = ["Reservation=monday", "StartTime=now+1day", "Duration=120", "Nodes=ALL"]
    subprocess.run(["scontrol", "create", *keys, f"Users={getpass.getuser()}"], check=True)
    assert "[problem] The reservation monday is for you" in found("request", reservation="monday")
    subprocess.run(["scontrol", "update", "Reservation=monday", "Users+=nobody"], check=True)
    assert "[note] The reservation monday begins" in found("request", reservation="monday")
    assert subprocess.check_output(["squeue", "--noheader", "--states=all"]) == b""


@pytest.mark.slow
def test_a_dry_run_asks_slurm_too(class_file, as_the_real_cluster, capsys):
    command = ["serve", "Qwen3-8B", "--dry-run", "--site", class_file(gpu="H100")]
    assert main(command) == 0
    assert "Slurm would accept the job" in capsys.readouterr().out
    assert main([*command, "--reservation", "gone"]) == 2
    assert "reservation is invalid" in capsys.readouterr().err
    assert main([*command, "--reservation", "gone", "--force"]) == 0
    assert subprocess.check_output(["squeue", "--noheader", "--states=all"]) == b""


def test_the_command_leaves_out_the_instructors_own_cache(class_file, capsys):
    assert main(["doctor", "--site", class_file(models="models", lessons=[5])]) == 0
    printed = capsys.readouterr().out
    assert "PROBLEM  staged" in printed
    assert "builds on lessons 01, 03 and 04" in printed
    assert "Ready for offline use" not in printed
