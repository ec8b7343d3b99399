"""What is installed here, found without importing or running it."""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal

_GPU_VERSION = re.compile(
    r"""^(?P<platform>cuda|hip)\b.*= ['"](?P<version>\d+\.\d+)""", re.MULTILINE
)


@dataclass(frozen=True)
class TorchBuild:
    platform: Literal["CUDA", "ROCm", "CPU"] | None  # None if torch is not installed
    version: str = ""  # of CUDA or ROCm, such as "13.0"

    @property
    def for_gpus(self) -> bool:
        return self.platform in ("CUDA", "ROCm")

    def __str__(self) -> str:
        if self.platform is None:
            return "torch is not installed"
        if self.platform == "CPU":
            return "torch is a CPU build"
        return f"torch is a {self.platform} {self.version} build"


def origin(package: str) -> Path | None:
    """The file that importing `package` would run."""
    spec = PathFinder.find_spec(package) or importlib.util.find_spec(package)
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin)


def torch_build() -> TorchBuild:
    torch_file = origin("torch")
    if torch_file is None:
        return TorchBuild(None)
    version_file = torch_file.with_name("version.py")
    if not version_file.is_file():
        return TorchBuild(None)
    match = _GPU_VERSION.search(version_file.read_text())
    if match is None:
        return TorchBuild("CPU")
    if match["platform"] == "cuda":
        return TorchBuild("CUDA", match["version"])
    return TorchBuild("ROCm", match["version"])


def first_on_path(programs: Iterable[str]) -> str | None:
    for program in programs:
        if shutil.which(program):
            return program
    return None


def may_be_cluster() -> bool:
    return "SLURM_JOB_ID" in os.environ or shutil.which("sbatch") is not None
