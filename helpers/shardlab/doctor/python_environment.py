"""The Python environment that this kernel runs in."""

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import first_on_path, origin, torch_build
from shardlab.doctor.report import Result

_PACKAGES = ("torch", "transformers", "accelerate", "huggingface_hub", "numpy")
_LINUX_PACKAGES = ("bitsandbytes", "vllm")


def path(_: Examination) -> Iterator[Result]:
    """Whether the commands on PATH are this environment's."""
    own_folder = Path(sys.executable).parent
    mismatches = []
    for name in ("python", "pip", "vllm"):
        program = shutil.which(name)
        if program is None:
            if (own_folder / name).exists():
                mismatches.append(f"{name} is missing")
        # Folders are compared, since every environment's python is a link to the same file.
        elif Path(program).parent.resolve() != own_folder.resolve():
            mismatches.append(f"{name} is {program}")
    found = f"Python {platform.python_version()} in {own_folder}."
    if not mismatches:
        yield Result("ok", f"{found} PATH leads to no other.")
        return
    fix = (
        f"Run `export PATH={own_folder}:$PATH`. "
        "In a notebook, call lesson.start() first, and use %pip, not !pip."
    )
    yield Result("note", f"{found} But on PATH, {', '.join(mismatches)}.", fix)


def packages(_: Examination) -> Iterator[Result]:
    """Whether the lessons' packages are installed, and not hidden by other copies."""
    names = list(_PACKAGES)
    if sys.platform == "linux":
        names += _LINUX_PACKAGES
    present = []
    missing = []
    for name in names:
        own_file = Path(sysconfig.get_path("purelib"), name, "__init__.py")
        used_file = origin(name)
        if used_file is None:
            missing.append(name)
        elif own_file.exists() and used_file.resolve() != own_file.resolve():
            fix = (
                "Run `unset PYTHONPATH; export PYTHONNOUSERSITE=1` and restart Jupyter. "
                "Rename a file of your own."
            )
            yield Result("problem", f"{used_file} hides this environment's {name}.", fix)
        else:
            present.append(_with_version(name, used_file))
    if not missing:
        yield Result("ok", f"{', '.join(present)}.")
        return
    found = (
        f"Not installed: {', '.join(missing)}. "
        "The lessons need them; planning and submitting jobs do not."
    )
    fix = "Choose the course's kernel, or run `make setup` in the course's folder."
    yield Result("note", found, fix)


def _with_version(package: str, file: Path) -> str:
    """For example "torch 2.13.0", from the metadata folder beside the package."""
    site_folder = file.parent.parent
    metadata = next(site_folder.glob(f"{package}-*.dist-info"), None)
    if metadata is None:
        return package
    return metadata.stem.replace("-", " ")


def compiler(_: Examination) -> Iterator[Result]:
    """Whether Triton will find a C compiler and Python's header."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    program = first_on_path(names)
    lacking = []
    if program is None:
        lacking.append(f"no C compiler ({' or '.join(names)})")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        lacking.append("no Python.h")
    if program and not lacking:
        yield Result("ok", f"{shutil.which(program)} and Python.h are there.")
        return
    found = (
        f"There is {' and '.join(lacking)}. On a GPU, vLLM compiles a small C file as it starts."
    )
    fix = (
        "On a cluster, load a GCC module and use conda's Python. On Debian or Ubuntu, run "
        "`sudo apt-get install gcc python3-dev`. If CC is set, it must name a program."
    )
    yield Result("problem" if torch_build().for_gpus else "note", found, fix)
