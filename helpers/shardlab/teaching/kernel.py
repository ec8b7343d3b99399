"""A Jupyter kernel that starts in the course's environment, whatever the hub's own one is."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardlab import InputError
from shardlab.plumbing.secrets import redact
from shardlab.teaching import environment
from shardlab.teaching.classroom import Classroom

NAME = "shardlab"  # the kernel that the lessons ask for
_MOST_ERROR_CHARACTERS = 500
_PLACE_IN_SCRIPT = re.compile(r"(?m)^\S*bash: line \d+: ")  # no line of the user's own file
_SITES_VARIABLE = re.compile(r"\$(?!\{?(?:USER|HOME)\b)")


def folder_for(prefix: Path | None) -> Path:
    """Where Jupyter looks for the kernel: under `prefix`, or else in this user's own folder."""
    if not importlib.util.find_spec("ipykernel"):
        raise InputError(
            "This environment has only the commands, and cannot run the lessons. Run: make setup"
        )
    if sys.platform == "win32":
        raise InputError(
            "This needs bash. On Windows, start JupyterLab from the course's own environment."
        )
    from jupyter_core.paths import jupyter_data_dir

    if prefix:
        return prefix.absolute() / "share/jupyter/kernels" / NAME
    return Path(jupyter_data_dir(), "kernels", NAME)


def _loaded_modules() -> list[str]:
    names = os.environ.get("LOADEDMODULES", "").split(":")
    return [name for name in names if name]


def _require_a_model_in(folder: Path) -> None:
    try:
        names = [entry.name for entry in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Name a folder of models that you can read."
        ) from error
    if not any(name.startswith("models--") for name in names):
        raise InputError(f"{folder} holds no model. First run: shardlab fetch --into {folder}")


def _try_script(script: str, login_shell: bool, env: Mapping[str, str] | None = None) -> str:
    """Run the script once here, and return its complaints.

    If it failed later, Jupyter would only say that the kernel died.
    """
    command = ["/bin/bash", "-ls" if login_shell else "-s"]
    done = subprocess.run(
        command, input=f"{script}\ntrue", env=env, capture_output=True, text=True, errors="replace"
    )
    lines = _PLACE_IN_SCRIPT.sub("", redact(done.stderr.strip())).splitlines()
    errors = "; ".join(lines)[-_MOST_ERROR_CHARACTERS:]
    if done.returncode != 0:
        raise InputError(
            f"The kernel would not start: {errors}. "
            "Correct `setup` or `scratch` in the site file, or the option."
        )
    return errors


def complaints_for_a_learner(classroom: Classroom) -> str:
    """Try the kernel's script without this shell's variables, as a portal may start it."""
    env = {name: os.environ[name] for name in ("HOME", "USER") if name in os.environ}
    script = environment.script(classroom, modules=(), for_everyone=True)
    return _try_script(script, _needs_login_shell(classroom, ()), env | {"PATH": os.defpath})


def _needs_login_shell(classroom: Classroom, modules: Sequence[str]) -> bool:
    """Only a login shell is sure to have `module`, and a site's variables such as $SCRATCH."""
    return bool(modules or classroom.site.setup or _SITES_VARIABLE.search(classroom.site.scratch))


def _command_prefix(script_path: str, login_shell: bool) -> list[str]:
    """The words that run the command after them in the script's environment."""
    options = "-lc" if login_shell else "-c"
    return ["/bin/bash", options, 'source "$0"; exec "$@"', script_path]


def _kernel_json(login_shell: bool) -> str:
    spec = json.loads(Path(__file__).with_name("kernel.json").read_text())
    python_arguments = spec["argv"][1:]
    prefix = _command_prefix("{resource_dir}/environment.sh", login_shell)
    spec["argv"] = [*prefix, sys.executable, *python_arguments]
    return json.dumps(spec, indent=2) + "\n"


def _write_and_keep_previous(path: Path, content: str) -> None:
    """A different file of that name is kept beside the new one, since it may have been edited."""
    if path.exists() and path.read_text(errors="replace") != content:
        path.replace(path.with_name(f"{path.name}.previous"))
    path.write_text(content)
    path.chmod(0o644)


def write(
    folder: Path,
    classroom: Classroom,
    modules: Sequence[str] = (),
    for_everyone: bool = False,
    folder_option: str = "--prefix",
) -> list[str]:
    """Write the kernel's two files. An error names `folder_option` as the way to another folder.

    Returns the words to put before a command, to run it in the kernel's environment.
    """
    if not modules and not classroom.site.setup:
        modules = _loaded_modules()
    if classroom.models:
        _require_a_model_in(classroom.models)
    login_shell = _needs_login_shell(classroom, modules)
    script = environment.script(classroom, modules, for_everyone)
    complaints = _try_script(script, login_shell)
    if complaints:
        print(f"Note: as it starts, the kernel's shell says: {complaints}", file=sys.stderr)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write_and_keep_previous(folder / "environment.sh", script)
        _write_and_keep_previous(folder / "kernel.json", _kernel_json(login_shell))
        folder.chmod(0o755)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another {folder_option}."
        ) from error
    return _command_prefix(str(folder / "environment.sh"), login_shell)
