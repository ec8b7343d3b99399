"""The Makefile's targets in a new checkout, with the real venv and pip, and a stand-in for uv."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from shardlab_setup import uv

STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, sys

with open("uv-calls.jsonl", "a") as calls:
    print(json.dumps({{"arguments": sys.argv[1:], "variables": dict(os.environ)}}), file=calls)
if sys.argv[1] == "venv":
    environment = pathlib.Path(sys.argv[-1])
    (environment / "lib/python3.11/site-packages").mkdir(parents=True, exist_ok=True)
    (environment / "bin").mkdir(exist_ok=True)
    for name in "python shardlab jupyter pytest ruff lint-imports mypy shellcheck".split():
        (environment / "bin" / name).write_text("#!/bin/sh")
        (environment / "bin" / name).chmod(0o755)
"""
TOOLS = {"ruff", "mypy", "playwright", "pytest", "nbmake", "sphinx"}


class Checkout:
    def __init__(self, root, folder):
        self.folder = folder
        self.wheels = folder / "wheels"
        self.wheels.mkdir()
        shutil.copytree(root / "helpers/shardlab_setup", folder / "helpers/shardlab_setup")
        for name in ("Makefile", "pyproject.toml", "helpers/shardlab/teaching/kernel.json"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
        # A site's Python, which has no pip, and names the site's packages in its own folder.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "site"], check=True)
        (folder / "site/pip.conf").write_text(
            "[global]\n"
            "no-index = true\n"
            "index-url = file:///the/mirror\n"
            f"find-links = {self.wheels} /more\n"
            "[install]\n"
            "user = true\n"
        )

    def publish_uv(self):
        name = f"uv-{uv.VERSION}"
        program = zipfile.ZipInfo(f"{name}.data/scripts/uv")
        program.external_attr = 0o100755 << 16
        metadata = f"Metadata-Version: 2.1\nName: uv\nVersion: {uv.VERSION}\n"
        with zipfile.ZipFile(self.wheels / f"{name}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(program, STAND_IN)
            wheel.writestr(f"{name}.dist-info/METADATA", metadata)
            wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}.dist-info/RECORD", "")

    def make(self, target, **variables):
        """Returns how make ended. PATH is empty, so set-up finds neither apt-get nor a GPU."""
        calls = self.folder / "uv-calls.jsonl"
        calls.write_text("")
        command = [shutil.which("make"), target, "PYTHON=site/bin/python", "VLLM_CPU=rebuild"]
        env = {"PATH": str(self.folder / "nothing"), "HOME": str(self.folder), **variables}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        self.uv_calls = [json.loads(line) for line in calls.read_text().splitlines()]
        return done

    def asks_uv_for(self, target, **variables):
        """All the words that a successful `make TARGET` gives to uv."""
        done = self.make(target, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return {word for call in self.uv_calls for word in call["arguments"]}


@pytest.fixture
def checkout(root, tmp_path):
    return Checkout(root, tmp_path)


def test_a_class_gets_no_tools_and_each_other_target_adds_its_own(checkout):
    checkout.publish_uv()
    words = checkout.asks_uv_for("lab")
    assert ".[course]" in words
    assert not words & TOOLS
    assert checkout.asks_uv_for("site") & TOOLS == {"sphinx"}
    for target in ("lint", "test", "test-gpu", "outputs", "bench"):
        words = checkout.asks_uv_for(target)
        assert words >= TOOLS, target
        assert not words & {"venv", "uninstall", ".[course]"}, target
    assert checkout.asks_uv_for("setup") == set()

    with (checkout.folder / "pyproject.toml").open("a") as pyproject:
        pyproject.write("# a later release\n")
    words = checkout.asks_uv_for("setup")
    assert ".[course]" in words
    assert "venv" not in words


def test_an_index_without_uv_has_a_way_out_and_uv_uses_pips_sources(checkout):
    failed = checkout.make("setup")
    assert failed.returncode != 0
    assert "PIP_FIND_LINKS" in failed.stdout

    checkout.publish_uv()
    checkout.asks_uv_for("setup")
    variables = checkout.uv_calls[-1]["variables"]
    assert variables["UV_DEFAULT_INDEX"] == "file:///the/mirror"
    assert variables["UV_FIND_LINKS"] == f"{checkout.wheels},/more"
    checkout.asks_uv_for("site", PIP_FIND_LINKS="/a /b")
    assert checkout.uv_calls[-1]["variables"]["UV_FIND_LINKS"] == "/a,/b"


def test_a_python_without_ensurepip_has_a_way_out_with_and_without_root(checkout):
    (checkout.folder / "helpers/venv.py").write_text("raise SystemExit('no ensurepip')")
    failed = checkout.make("setup")
    assert failed.returncode != 0
    assert "no ensurepip" in failed.stderr
    assert "python3-venv" in failed.stdout
    assert "PYTHON=" in failed.stdout
