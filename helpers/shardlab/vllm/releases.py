"""The vLLM release that the course uses, and the images of that and other releases.

pyproject.toml, the scripts in slurm/ and the lessons' recipes cannot import this module, so they
repeat the number. tests/vllm/test_vllm.py fails if any of them names another release.
"""

import re

from shardlab import InputError

RELEASE = "0.32.0"
VERSION = tuple(int(number) for number in RELEASE.split(".")[:2])
NEWEST_CHECKED = (0, 36)  # our flags and variables were compared with the source up to this one
CUDA_13_DRIVER = 580  # the oldest NVIDIA driver that runs a CUDA 13 build
_FIRST_WITH_CUDA_13 = (0, 20)  # from here on, the tag without a suffix is the CUDA 13 build
_LAST_WITH_CUDA_12 = (0, 32)
_NUMBER = r"\d{1,4}\.\d{1,4}(?:\.\d{1,4}(?:rc\d+|\.post\d+)?)?"
OLDEST_CAPABILITY = 7.5  # a T4, the oldest GPU that this release and CUDA 13 support
# The CUDA 12 images hold a torchcodec for CUDA 13, whose OSError stops vLLM. An ImportError does
# not. This is one line with no $(...), which Kubernetes would read, and no single quotes.
_HIDE_BROKEN_TORCHCODEC = (
    'if python3 -c "import torchcodec" 2>&1 | grep -q ^OSError; then '
    "export PYTHONPATH=/dev/shm/hide; mkdir -p $PYTHONPATH; "
    'echo "raise ImportError" > $PYTHONPATH/torchcodec.py; fi; exec "$@"'
)


def checked_release(text: str) -> str:
    """A release's number, without a leading v or a local suffix such as +rocm."""
    found = re.fullmatch(rf"v?({_NUMBER})(?:[.+a-z][\w.+]*)?", text, re.ASCII)
    if not found:
        raise InputError(
            f"--engine-version {text[:40]!r} is not a version number. Write it like {RELEASE}."
        )
    return found[1]


def version_of(release: str) -> tuple[int, int]:
    """The major and the minor number, which decide the flags and the plan."""
    major, minor, *_ = checked_release(release).split(".")
    return int(major), int(minor)


def has_cuda_12_build(release: str) -> bool:
    return version_of(release) <= _LAST_WITH_CUDA_12


def pod_image(amd: bool = False, release: str = RELEASE) -> str:
    """vLLM's own image that starts as it is. For NVIDIA's GPUs, it needs driver 580 or later."""
    number = checked_release(release)
    if number.count(".") == 1:
        number += ".0"
    return f"vllm/vllm-openai{'-rocm' if amd else ''}:v{number}"


def image(amd: bool = False, release: str = RELEASE) -> str:
    """vLLM's own image, for the job scripts. A CUDA 12 build runs on the most drivers.

    That build starts only if its torchcodec is hidden, as the job scripts and `launcher` do.
    """
    has_suffix = not amd and _FIRST_WITH_CUDA_13 <= version_of(release) <= _LAST_WITH_CUDA_12
    return pod_image(amd, release) + ("-cu129" if has_suffix else "")


def release_of_image(image_name: str) -> str | None:
    """The release in the name of an image of vLLM, or of a file that was made from one."""
    pattern = rf"vllm(?:-openai)?(?:-rocm|-cpu)?[:_-]v?(?=0\.)({_NUMBER})"
    found = re.search(pattern, image_name.rstrip("/").rpartition("/")[2], re.ASCII)
    return found[1] if found else None


def launcher(image_name: str) -> list[str]:
    """The words that must come before `vllm serve` in a container of that image."""
    if "-cu12" not in image_name.rpartition("/")[2]:
        return []
    return ["sh", "-c", _HIDE_BROKEN_TORCHCODEC, "sh"]


def default_memory_share(version: tuple[int, ...] = VERSION) -> float:
    """The default of --gpu-memory-utilization in that release.

    From 0.34 on, the cache grows into what is free, unless it is given a fixed size.
    """
    if version >= (0, 34):
        return 1.0
    return 0.92 if version >= (0, 21) else 0.9
