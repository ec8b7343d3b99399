"""A site as one command uses it: changed by options, and with its paths made absolute."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from shardlab import InputError
from shardlab.plumbing import shell
from shardlab.sites.gpu_keys import outdated_keys
from shardlab.sites.keys import Site, checked
from shardlab.sites.time_limits import minutes
from shardlab.sites.vllm_release import outdated_release

# An empty reservation or QoS removes the site's value, and a memory of 0 is a mistake to report.
_KEPT_IF_EMPTY = ("reservation", "qos", "gpu_memory")


def anchored(path: str) -> str:
    """The path made absolute, since a job or a kernel may start in another folder.

    A path that starts with a variable or ~ is left for the shell to fill in.
    """
    if not path or path.startswith(("$", "~")):
        return path
    return str(Path(path).absolute())


def shared_models(site: Site) -> Path | None:
    """The class's read-only folder of models, with its variables filled in on this machine."""
    if not site.models:
        return None
    try:
        return Path(shell.expanded(site.models, site.account)).absolute()
    except InputError as error:
        raise InputError(f"The models' folder {error}") from error


def with_options(site: Site, options: dict[str, Any]) -> Site:
    """The site with a command's options in place of its own keys. Empty options are left out."""
    changes = checked("Options", _given(options))

    if "venv" in changes:
        changes.setdefault("runtime", "venv")
    elif "image" in changes and site.runtime == "venv":
        changes.setdefault("runtime", "apptainer")

    uses_shifter = changes.get("runtime", site.runtime) == "shifter"
    if uses_shifter != (site.runtime == "shifter"):  # Shifter and Apptainer take other flags
        changes["runtime_flags"] = () if uses_shifter else Site().runtime_flags

    paths = ["venv", "scratch"]
    if not uses_shifter:  # Shifter's image is a name in a registry
        paths.append("image")
    for key in paths:
        if key in changes:
            changes[key] = anchored(changes[key])

    if site.max_time and minutes(site.time) > minutes(site.max_time):
        changes.setdefault("time", site.max_time)
    values = asdict(site)
    outdated = outdated_keys(values, changes) | outdated_release(values, changes)
    return replace(site, **outdated | changes)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, Path):
            given[key] = str(value)
        elif value or (value is not None and key in _KEPT_IF_EMPTY):
            given[key] = value
    return given
