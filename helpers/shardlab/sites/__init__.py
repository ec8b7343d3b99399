"""Finding site files, and reading them."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from shardlab import InputError
from shardlab.plumbing.paths import COURSE, small_file, user_path
from shardlab.plumbing.suggestions import suggestion
from shardlab.plumbing.text_encoding import UNICODE_OR_WESTERN, encoding_of
from shardlab.sites.gpu_keys import outdated_keys
from shardlab.sites.keys import Site, checked
from shardlab.sites.vllm_release import outdated_release

_LARGEST_BYTES = 2**16
_LONGEST_CHAIN = 8  # of files that are based on each other
_ALIAS_SUFFIX = "-booster"  # JUWELS and Leonardo call their GPU partitions so


def own_folder() -> Path:
    """Where the user's own site files go."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "shardlab/sites")


def known() -> dict[str, list[Path]]:
    """The files of each name. The user's own comes before the built-in one."""
    files: dict[str, list[Path]] = {}
    for folder in (own_folder(), COURSE / "slurm/sites"):
        for path in sorted(folder.glob("*.toml")):
            files.setdefault(path.stem.lower(), []).append(path)
    return files


def find(name: str, within: tuple[Path, ...] = ()) -> Path:
    """The file for a name or a path. `within` holds the files whose based_on led to `name`."""
    if "/" in name or name.lower().endswith(".toml"):
        folder = within[-1].parent if within else Path()
        return folder / user_path(name)

    files = known()
    exact = files.get(name.lower(), [])
    by_alias = files.get(name.lower().removesuffix(_ALIAS_SUFFIX), [])
    candidates = [*exact, *by_alias]
    if not candidates:
        hint = suggestion(name, files) or f" Known: {', '.join(files)}."
        raise InputError(
            f"Unknown site {name!r}.{hint} For your own, draft a file with: shardlab site --draft"
        )
    for path in candidates:
        if path not in within:  # so that the user's lumi.toml can be based on the built-in one
            return path
    return candidates[0]


def text_of(path: Path) -> str:
    """A site file's text, with Unix line ends."""
    way_out = "Name a site file; for one to copy, see: shardlab site generic"
    content = small_file(path, _LARGEST_BYTES, way_out)
    encoding = encoding_of(content, UNICODE_OR_WESTERN)
    if encoding is None:
        raise InputError(f"{path} is not text in a known encoding. Save the site file as UTF-8.")
    text = content.decode(encoding, "replace")
    return re.sub(r"\r\n?", "\n", text)


def _values_in(path: Path) -> dict[str, Any]:
    try:
        values = checked(path, tomllib.loads(text_of(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = 'A line looks like: time = "01:00:00"'
        if re.search(r"(?m)^\s*lessons\s*=.*[\[, ]0\d", text_of(path)):
            advice = "A number cannot start with 0, so write: lessons = [0, 1, 5]"
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from error
    if values.get("venv"):
        values.setdefault("runtime", "venv")
    for key in ("progress", "logo"):  # learners read the file from folders of their own
        if values.get(key) and not values[key].startswith(("/", "$", "~")):
            folder = str(path.parent.absolute()).replace("$", r"\$")
            values[key] = f"{folder}/{values[key]}"
    return values


def _container_runtime(path: Path) -> str:
    """The nearest one that a file or its bases name."""
    named = [_values_in(file).get("runtime", "venv") for file in files_of(str(path.absolute()))]
    return next((runtime for runtime in named if runtime != "venv"), "apptainer")


def _inherited_values(name: str, within: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The values of a file, on top of those of the files that it is based on."""
    path = find(name, within)
    if len(within) > _LONGEST_CHAIN:
        raise InputError(
            f"{within[0]}: based_on goes round in a circle. End it at a built-in site."
        )
    values = _values_in(path)
    if values.get("based_on"):
        base = _inherited_values(values["based_on"], (*within, path))
        if values.get("image") and base.get("runtime") == "venv":
            values.setdefault("runtime", _container_runtime(path))
        return base | outdated_keys(base, values) | outdated_release(base, values) | values
    return {"name": path.stem} | values


def files_of(name: str) -> list[Path]:
    """The file of a site that loads, and then the files that it is based on."""
    paths = [find(name)]
    while base := _values_in(paths[-1]).get("based_on"):
        paths.append(find(base, tuple(paths)))
    return paths


def load(name: str | os.PathLike[str]) -> Site:
    """A built-in site, one of the user's own, or the site file at a path."""
    values = _inherited_values(os.fspath(name))
    if values.get("image"):
        values.setdefault("runtime", "apptainer")
    if values.get("runtime") == "shifter":
        values.setdefault("runtime_flags", ())
    return Site(**values)


def chosen(name: str | os.PathLike[str] | None = None) -> Site:
    """The site of this name, or else that of $SHARDLAB_SITE, or else the generic one."""
    return load(name or os.environ.get("SHARDLAB_SITE") or "generic")
