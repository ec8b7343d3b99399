"""The model cache: where it is, and how much space it has left."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants

from shardlab.doctor import model_files
from shardlab.doctor.examination import Examination
from shardlab.doctor.installed import may_be_cluster
from shardlab.doctor.report import Result
from shardlab.plumbing.paths import user_path
from shardlab.plumbing.units import GIB

_ENOUGH_GIB = 5  # for the models that set-up fetches
_CACHE_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME")  # the first one wins
_MOVE_IT = "set HF_HOME to a folder of yours on scratch or project storage, and restart Jupyter."
# The mount point, the use, the soft limit and the hard limit.
_QUOTA_ROW = re.compile(r"^ *(/\S*) +(\d+)\*? +(\d+) +(\d+)", re.MULTILINE)
_QUOTA_UNIT_BYTES = 1024


def _existing_folder() -> Path:
    """The cache, or the nearest folder above it if it has not been made yet."""
    cache = Path(constants.HF_HUB_CACHE).absolute()
    return next(folder for folder in (cache, *cache.parents) if os.access(folder, os.F_OK))


def _is_writable() -> bool:
    folder = _existing_folder()
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return False
    # In a shared cache, the folder of lock files may belong to whoever downloaded first.
    locks = Path(constants.HF_HUB_CACHE, ".locks")
    return not os.access(locks, os.F_OK) or os.access(locks, os.W_OK)


def _place_in_environment() -> str | None:
    for variable in _CACHE_VARIABLES:
        if os.environ.get(variable):
            return os.environ[variable]
    return None


def _judge_space(examination: Examination, free_gib: float, found: str) -> Result:
    if free_gib >= _ENOUGH_GIB:
        return Result("ok", found)
    fix = f"Make room with `hf cache ls` and `hf cache rm`, or {_MOVE_IT}"
    return Result("problem" if model_files.any_missing(examination) else "note", found, fix)


def _writable_cache(examination: Examination, cache: Path) -> Result:
    free_gib = shutil.disk_usage(_existing_folder()).free / GIB
    found = f"{cache}, with {free_gib:,.1f} GiB free on its disk."
    is_in_home = cache.resolve().is_relative_to(user_path("~").resolve())
    if free_gib >= _ENOUGH_GIB and is_in_home and may_be_cluster():
        found += " It is in your home, whose quota may be far less."
        return Result("note", found, f"On a cluster, {_MOVE_IT}")
    return _judge_space(examination, free_gib, found)


def place(examination: Examination) -> Iterator[Result]:
    cache = Path(constants.HF_HUB_CACHE)
    wanted = _place_in_environment()
    if wanted and not cache.is_relative_to(user_path(os.path.expandvars(wanted))):
        found = f"The cache was moved to {wanted} after huggingface_hub had chosen {cache}."
        fix = "Restart the kernel, and set the variable before any import."
        yield Result("problem", found, fix)
    elif _is_writable():
        yield _writable_cache(examination, cache)
    elif model_files.any_missing(examination):
        fix = f"Ask its owner to add them. Or unset HF_HUB_CACHE and HF_HUB_OFFLINE, {_MOVE_IT}"
        yield Result("problem", f"{cache} is read-only for you, and lacks models.", fix)
    else:
        yield Result("ok", f"{cache} is read-only, but no model has to be downloaded.")


def _is_on_file_system(folder: Path, mount: str) -> bool:
    return folder.is_relative_to(mount) and folder.stat().st_dev == Path(mount).stat().st_dev


def quota(examination: Examination) -> Iterator[Result]:
    """Reports nothing unless `quota` knows a limit for the cache's file system."""
    if not shutil.which("quota") or not _is_writable():
        return
    output = examination.run("quota", "--no-wrap", "--show-mntpoint", "--hide-device").stdout
    cache = _existing_folder().resolve()
    for mount, used, soft_limit, hard_limit in _QUOTA_ROW.findall(output):
        limit = int(soft_limit) or int(hard_limit)
        if not limit or not _is_on_file_system(cache, mount):
            continue
        limit_gib = limit * _QUOTA_UNIT_BYTES / GIB
        left_gib = max(0, limit - int(used)) * _QUOTA_UNIT_BYTES / GIB
        found = f"{left_gib:,.1f} of your {limit_gib:,.1f} GiB on {mount} are left."
        yield _judge_space(examination, left_gib, found)
