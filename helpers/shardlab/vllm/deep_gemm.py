"""DeepGEMM, which compiles its kernels with nvcc when vLLM starts.

On Hopper and Blackwell, vLLM chooses it for block-FP8 weights, and has other kernels for those.
It has no other kernel for the indexer of sparse attention.
"""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

# Never 1, which would force DeepGEMM on a mixture's experts where vLLM has a better choice.
WITHOUT_DEEP_GEMM = {"VLLM_USE_DEEP_GEMM": "0"}
_OLDEST_NVCC = (12, 9)
_FIRST_THAT_LOOKS_FOR_NVCC = (0, 34)


def takes_deep_gemm_unchecked(version: tuple[int, ...]) -> bool:
    """Whether this release chooses DeepGEMM even where there is no nvcc."""
    return version < _FIRST_THAT_LOOKS_FOR_NVCC


def _nvcc() -> str | None:
    """The compiler that DeepGEMM would run. The job scripts look in the same places."""
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if toolkit:
        return shutil.which(Path(toolkit, "bin/nvcc"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


@functools.cache
def _version_of(nvcc: str) -> tuple[int, int]:
    answer = subprocess.run([nvcc, "--version"], capture_output=True, text=True)
    found = re.search(r"release (\d+)\.(\d+)", answer.stdout)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def compiles_here() -> bool:
    nvcc = _nvcc()
    return nvcc is not None and _version_of(nvcc) >= _OLDEST_NVCC
