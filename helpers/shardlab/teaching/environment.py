"""The values that fill in environment.sh, the file that a kernel's shell reads first."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2

from shardlab.plumbing import shell
from shardlab.teaching.classroom import Classroom

_TEMPLATE = Path(__file__).with_name("environment.sh.jinja")
_HUGGING_FACE_FOLDERS = ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH")
_CACHE_FOLDERS = ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")
_USER_OR_HOME = re.compile(r"^~(/|$)|\$\{?(USER|LOGNAME|HOME)\b")
_DEFAULT_VALUE = re.compile(r":-[^}]*")  # in ${NAME:-default}


def differs_for_each_user(path: str) -> bool:
    """$USER within a default does not count, because the default may not be used."""
    return bool(_USER_OR_HOME.search(_DEFAULT_VALUE.sub("", path)))


def _cache_folder(classroom: Classroom, for_everyone: bool) -> str:
    """A folder in scratch. The members of a class must not write to the same cache."""
    if not classroom.site.scratch:
        return ""
    is_for_a_class = for_everyone or classroom.models is not None
    if is_for_a_class and not differs_for_each_user(classroom.site.scratch):
        return f"{classroom.site.scratch}/$USER/cache"
    return f"{classroom.site.scratch}/cache"


def _inherited_variables(classroom: Classroom, for_everyone: bool) -> dict[str, str]:
    """The variables that the kernel takes from this shell. None of them holds a secret."""
    names = ["SHARDLAB_MODEL"]
    if not for_everyone:
        names += _HUGGING_FACE_FOLDERS
        if not classroom.site.scratch:
            names += _CACHE_FOLDERS
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def script(classroom: Classroom, modules: Sequence[str], for_everyone: bool) -> str:
    """The text of environment.sh."""
    jinja = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    jinja.filters.update(quoted=shell.quoted, path=shell.path)
    return jinja.from_string(_TEMPLATE.read_text()).render(
        setup=classroom.site.setup,
        modules=modules,
        programs=str(Path(sys.executable).parent),
        cache_folder=_cache_folder(classroom, for_everyone),
        account=classroom.site.account,
        inherited=_inherited_variables(classroom, for_everyone),
        shared_models=str(classroom.models or ""),
        site=classroom.edition.site_name,
    )
