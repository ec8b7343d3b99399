"""Get the uv installer, and run it with the package sources that pip is configured to use."""

import ast
import os
import subprocess
import sys
from pathlib import Path

from shardlab_setup import ROOT, TOOLS, SetupError, announce

VERSION = "0.13.15"
HOME = TOOLS / f"uv-{VERSION}"  # a virtual environment that holds only pip and uv
FROM_PIP = {"index-url": "UV_DEFAULT_INDEX", "find-links": "UV_FIND_LINKS", "cert": "SSL_CERT_FILE"}
OLDEST_MACOS = "14.0"  # the oldest for which all the packages have wheels


def _make_environment() -> None:
    if subprocess.run([sys.executable, "-m", "venv", "--clear", HOME]).returncode != 0:
        raise SetupError(
            f"{sys.executable} could not make a virtual environment; its message is above. "
            "On Debian or Ubuntu: sudo apt-get install python3-venv. Without root, use the Python "
            "of a module or of conda (environment.yml): make setup PYTHON=/path/to/python"
        )
    # A site may name its package index in its Python's own folder, where the new pip does not look.
    (HOME / "pip.conf").symlink_to(Path(sys.prefix, "pip.conf"))


def _pip() -> list[str | Path]:
    return [HOME / "bin/python", "-m", "pip"]


def _install() -> None:
    """Install uv with pip, unless that is already done.

    The stamp file is written last, so an interrupted run never counts as done.
    """
    stamp = HOME / ".shardlab-installed"
    if stamp.exists() and (HOME / "bin/python").exists():
        return
    announce(f"Fetching the uv installer {VERSION}.")
    _make_environment()
    # On a cluster, pip may be set to install into the home folder, and a module may bring a uv.
    options = ["--quiet", "--disable-pip-version-check", "--no-user", "--ignore-installed"]
    done = subprocess.run([*_pip(), "install", *options, f"uv=={VERSION}"])
    if done.returncode != 0 or not (HOME / "bin/uv").exists():
        raise SetupError(
            f"pip could not install uv {VERSION} into {HOME}. Run set-up where the package index "
            "can be reached. If your site's index lacks uv, name another with PIP_INDEX_URL=URL, "
            "or a folder that has uv's wheel with PIP_FIND_LINKS=DIR. "
            "If PIP_PREFIX or PIP_TARGET is set, unset it."
        )
    stamp.touch()


def _sources(pip_config: str) -> dict[str, str]:
    """uv's variables for what `pip config list` printed.

    Many clusters reach packages only through a mirror, which pip is configured to use.
    """
    settings = {}
    for line in pip_config.splitlines():
        name, _, quoted_value = line.partition("=")
        settings[name] = quoted_value

    variables = {}
    for section in ("global", "install", ":env:"):  # a later one overrides an earlier one
        for key, variable in FROM_PIP.items():
            quoted_value = settings.get(f"{section}.{key}", "")
            if not quoted_value:
                continue
            value = ast.literal_eval(quoted_value)
            if key == "find-links":
                value = ",".join(value.split())
            variables[variable] = value
    return variables


def _variables() -> dict[str, str]:
    pip_config = subprocess.run([*_pip(), "config", "list"], capture_output=True, text=True)
    return {
        # A cache beside the environments keeps gigabytes out of a small home folder. It also lets
        # uv link files instead of copying them.
        "UV_CACHE_DIR": str(TOOLS / "cache"),
        "UV_SYSTEM_CERTS": "1",
        "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS,
        **_sources(pip_config.stdout),
        **os.environ,
    }


def _succeeds(arguments: tuple[str | Path, ...], silently: bool) -> bool:
    _install()
    command = [HOME / "bin/uv", *arguments]
    done = subprocess.run(command, env=_variables(), cwd=ROOT, capture_output=silently)
    return done.returncode == 0


def attempt(*arguments: str | Path) -> bool:
    """Run uv silently, and return whether it succeeded. For a step that has an alternative."""
    return _succeeds(arguments, silently=True)


def run(*arguments: str | Path) -> None:
    if not _succeeds(arguments, silently=False):
        raise SetupError(
            "uv failed; its message is above. Fix that and run the same command: "
            "downloads are kept."
        )
