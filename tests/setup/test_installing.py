"""The package as people install it: away from the checkout, in an empty environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab import hub
from shardlab_dev.running import LESSONS
from shardlab_setup import packages, uv


def copy_working_tree(root, source):
    list_files = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(list_files, cwd=root, text=True).split("\0"):
        if (root / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, source / name)


def wheel_url(source):
    uv.run("build", "--quiet", "--python", sys.executable, "--out-dir", source.parent, source)
    return next(source.parent.glob("*.whl")).as_uri()


def git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run([*git, *arguments], cwd=source, check=True)
    return f"git+{source.as_uri()}"


@pytest.fixture
def install(root, tmp_path, monkeypatch):
    """Install from a wheel or a git URL. The copy of the tree that they are made of is removed."""
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "source"
    copy_working_tree(root, source)

    def shardlab(*arguments, **options):
        program = tmp_path / "env/bin/shardlab"
        return subprocess.run([program, *arguments], capture_output=True, text=True, **options)

    def install_from(how, extra=""):
        url = wheel_url(source) if how == "wheel" else git_url(source)
        uv.run("venv", "--quiet", "--python", sys.executable, tmp_path / "env")
        command = ["pip", "install", "--quiet", "--python", tmp_path / "env/bin/python"]
        if extra:  # the CPU build, as set-up installed it
            uv.attempt(*command, "--no-deps", f"torch=={packages.torch_version()}+cpu")
        uv.run(*command, "--constraints", packages.PINS / "cpu.txt", f"shardlab{extra} @ {url}")
        shutil.rmtree(source)
        return shardlab

    return install_from


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_base_install_does_a_login_nodes_work_without_torch(how, install):
    shardlab = install(how)
    assert not list(Path("env").glob("lib/*/site-packages/torch"))
    plan = shardlab("plan", "Llama-3.1-70B", "--gpu", "H100", "--json")
    assert json.loads(plan.stdout)["verdict"] == "fits"
    assert "#SBATCH --nodes=" in shardlab("script", "Qwen3-8B", "--site", "lumi").stdout
    assert "LeaderWorkerSet" in shardlab("manifest", "Qwen3-8B", "--format", "lws").stdout
    explanation = shardlab("explain", "-", input="OSError: [Errno 122] Disk quota exceeded")
    assert "HF_HOME" in explanation.stdout
    assert "Not installed: torch" in shardlab("doctor").stdout
    assert "make setup" in shardlab("kernel").stderr
    assert shardlab("lessons", "course").returncode == 0
    copied_lessons = sorted(Path("course").glob("notebooks/*.ipynb"))
    assert [path.name for path in copied_lessons] == [path.name for path in LESSONS]
    assert Path("course/notebooks/survey.csv").exists()
    assert Path("course/slurm/jupyter.sbatch").exists()
    assert Path("env/share/jupyter/kernels/shardlab/kernel.json").exists()


@pytest.mark.full
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_lessons_run_from_an_install_with_the_course_extra(how, install):
    hub.fetch(hub.SMALL_MODEL)
    shardlab = install(how, "[course]")
    env = os.environ | {"PATH": "/usr/bin:/bin"}
    done = shardlab("rehearse", "00", "01", "--folder", "run", env=env)
    assert done.returncode == 0, done.stderr + Path("run/report.md").read_text()
