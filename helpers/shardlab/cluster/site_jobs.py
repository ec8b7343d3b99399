"""Turning a lesson's sbatch command into the job that the learner's site needs.

An unchanged copy of one of our scripts is filled in as `shardlab serve` would fill it in. An
edited script is never changed, and gets only what options and variables can carry.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardlab import InputError, hardware, models, sites
from shardlab.cluster import sbatch_command, script_copies, scripts, submitting
from shardlab.cluster.launch import Launch, check_limits, prepare
from shardlab.cluster.sbatch_command import Request, SbatchCommand
from shardlab.models import files, hub_caches, revisions
from shardlab.plumbing import paths, shell
from shardlab.sites import overrides
from shardlab.sites.keys import Site

# The site's keys that serve.sbatch also reads from a variable.
_VARIABLES = {
    "fabric": "FABRIC",
    "login": "LOGIN",
    "ssh_port": "SSH_PORT",
    "node_ssh_port": "NODE_SSH_PORT",
    "scratch": "SCRATCH_DIR",
    "models": "SHARED_MODELS",
    "image": "IMAGE",
}
_PATH_KEYS = ("scratch", "models", "image", "venv")
# The keys that a script gets only by being filled in.
_KEYS_ONLY_FOR_FILLING = (
    "gpu_request",
    "cpus_per_gpu",
    "memory_gb_per_gpu",
    "max_time",
    "max_gpus",
    "setup",
    "on_each_node",
    "vllm_flags",
)


@dataclass(frozen=True, kw_only=True)
class Submission:
    command: SbatchCommand
    env: Mapping[str, str]
    is_batch: bool
    notes: list[str]
    filled_script: str | None = None  # the text to submit in place of the command's script


def has_own_vllm(site: Site) -> bool:
    """Whether the site's jobs may get vLLM from somewhere other than our environment."""
    return site.runtime != "venv" or bool(site.venv or site.setup or site.practice)


def for_site(command: SbatchCommand, site_name: str, env: Mapping[str, str]) -> Submission:
    original = script_copies.original_of(Path(command.script))
    if original == script_copies.SERVE:
        return _filled_server(command, site_name, env)
    if original == script_copies.BATCH:
        return _filled_batch(command, site_name, env)
    return _edited(command, site_name, env)


# The model.


def _served_model(command: SbatchCommand) -> str:
    if command.arguments and not command.arguments[0].startswith("-"):
        return command.arguments[0]
    return ""


def _batch_model(command: SbatchCommand) -> str:
    values, _ = sbatch_command.values_of(command.arguments, {"model": ["--model"]})
    return values["model"] or ""


def _revision(command: SbatchCommand) -> str | None:
    values, _ = sbatch_command.values_of(command.arguments, {"revision": ["--revision"]})
    return values["revision"]


def _model_cache(model: str, revision: str | None) -> dict[str, str]:
    """The variable that leads a job to the cache in which this notebook finds `model`, if any."""
    if not model:
        return {}
    resolved = models.resolve(model, revision)
    if resolved.folder or not resolved.hub_id or files.state(resolved) != "whole":
        return {}
    for cache in hub_caches.folders():
        if files.whole_copy(resolved.hub_id, cache, also=(), revision=revision):
            return {"HF_HUB_CACHE": str(cache)}
    return {}


def _exporting(site: Site, variables: Mapping[str, str]) -> Site:
    """The site, with a set-up that ends by restoring `variables`, which it may have changed."""
    if not site.setup:
        return site
    exports = [f"export {name}={shell.quoted(value)}" for name, value in variables.items()]
    return replace(site, setup=(*site.setup, *exports))


# An unchanged script.


def _site_options(request: Request) -> dict[str, Any]:
    """The site's keys that the learner's own sbatch options replace."""
    options: dict[str, Any] = dict(request.site_keys)
    for key, variable in _VARIABLES.items():
        options[key] = request.exported.get(variable)
    if request.uses_gres:
        options["gpu_request"] = "gres"
    return options


def _in_the_sites_form(command: SbatchCommand, site: Site) -> SbatchCommand:
    if site.gpu_request == "gres":
        return replace(command, options=sbatch_command.with_gres(command.options))
    return command


def _launch(command: SbatchCommand, site_name: str, env: Mapping[str, str]) -> Launch:
    model = _served_model(command)
    if not model:
        raise InputError("Name the model after the script: sbatch serve.sbatch MODEL [flags]")
    request = sbatch_command.request_in(command.options)
    variables = {**env, **request.exported}
    replicas = sbatch_command.whole_number("REPLICAS", variables.get("REPLICAS") or "1")
    idle_s = sbatch_command.whole_number("IDLE_TIMEOUT_S", variables.get("IDLE_TIMEOUT_S") or "0")
    launch = prepare(
        model,
        site_name,
        nodes=request.nodes,
        gpus_per_node=request.gpus_per_node,
        replicas=replicas,
        backend=variables.get("BACKEND") or "native",
        flags=command.arguments[1:],
        **_site_options(request),
    )
    if launch.certain_failure:
        raise InputError(
            f"{launch.doubts}{launch.certain_failure} Change the sbatch command or the model."
        )
    return replace(launch, site=submitting.with_our_vllm(launch.site), idle_s=idle_s)


def _filled_server(command: SbatchCommand, site_name: str, env: Mapping[str, str]) -> Submission:
    launch = _launch(command, site_name, env)
    model_cache = _model_cache(launch.model, launch.revision)
    env = {**env, **model_cache}
    text = scripts.job_script(replace(launch, site=_exporting(launch.site, model_cache)))
    try:
        submitting.check(text, launch.site, env)
    except submitting.CheckFailed as error:
        if not error.needs_download:
            raise
        raise InputError(
            f"{error}\n{_how_to_fetch(launch.model, launch.revision, site_name, launch.site)}"
        ) from error

    # The job goes to the real cluster, so it has a cost even if the site is a practice one.
    summary = replace(launch, site=replace(launch.site, practice=False))
    notes = [f"The site {site_name} is filled into a copy of {command.script}: {summary}"]
    notes += [f"Note: {note}" for note in launch.notes]
    command = replace(_in_the_sites_form(command, launch.site), arguments=())
    return Submission(command=command, env=env, is_batch=False, notes=notes, filled_script=text)


def _how_to_fetch(model: str, revision: str | None, site_name: str, site: Site) -> str:
    named = revisions.as_arguments(model, revision)
    fetch = f"shardlab script {named} --site {shell.quoted(site_name)} --nodes 1"
    if site.account:  # it may be part of the scratch folder's name
        fetch += f" --account {shell.quoted(site.account)}"
    return f"In a terminal, run: {fetch} --fetch > fetch.sh && {site.fetch_command}"


def _site_for_batch(site: Site) -> Site:
    """A batch job runs shardlab itself, which is not in vLLM's image."""
    if site.runtime != "venv":
        if "cuda" not in hardware.vllm_folders():
            raise InputError(f"batch.sbatch cannot use the site's image. {submitting.CPU_BUILD}")
        site = replace(site, runtime="venv", venv="")
    return submitting.with_our_vllm(site)


def _filled_batch(command: SbatchCommand, site_name: str, env: Mapping[str, str]) -> Submission:
    request = sbatch_command.request_in(command.options)
    site = _site_for_batch(overrides.with_options(sites.load(site_name), _site_options(request)))
    check_limits(site, nodes=1, gpus_per_node=request.gpus_per_node)
    model = _batch_model(command)
    revision = _revision(command)
    resolved = models.resolve(model, revision) if model else None
    if resolved and not resolved.folder and files.state(resolved) != "whole":
        raise InputError(
            f"{model} is not downloaded, and the job runs offline. "
            f"First run: shardlab fetch {revisions.as_arguments(model, revision)}"
        )
    model_cache = _model_cache(model, revision)
    return Submission(
        command=_in_the_sites_form(command, site),
        env={**env, **model_cache},
        is_batch=True,
        notes=[f"The site {site_name} is filled into a copy of {command.script}."],
        filled_script=scripts.batch_script(_exporting(site, model_cache), request.gpus_per_node),
    )


# An edited script.


def _changed_keys(site: Site, keys: tuple[str, ...]) -> list[str]:
    """Those of `keys` for which the site has a value of its own."""
    defaults = Site()
    return [key for key in keys if getattr(site, key) != getattr(defaults, key)]


def _value_here(site: Site, key: str) -> str | None:
    """A key's value as a variable can carry it, or None if its path needs a job's variables."""
    value = str(getattr(site, key))
    if key not in _PATH_KEYS:
        return value
    try:
        return shell.expanded(value, site.account)
    except InputError:
        return None


def _image_fits_variable(site: Site) -> bool:
    """IMAGE names a file, which serve.sbatch runs with Apptainer and its usual flags."""
    usual_flags = site.runtime_flags == Site().runtime_flags
    return site.runtime == "apptainer" and usual_flags and bool(site.image)


def _variables_for(site: Site, path: str, uses_image: bool) -> tuple[dict[str, str], list[str]]:
    """The site's settings as variables, and the keys that no variable can carry."""
    left_out = _changed_keys(site, _KEYS_ONLY_FOR_FILLING)
    unused_keys = []
    if not uses_image:
        unused_keys.append("image")
    if site.runtime != "venv":
        unused_keys.append("venv")
        if not uses_image:
            left_out += ["runtime", "image"]

    variables = {}
    for key in _changed_keys(site, (*_VARIABLES, "venv")):
        if key in unused_keys:
            continue
        value = _value_here(site, key)
        if value is None:
            left_out.append(key)
        elif key == "venv":
            variables["PATH"] = f"{value}/bin{os.pathsep}{path}"
        else:
            variables[_VARIABLES[key]] = value
    return variables, left_out


def _edited(command: SbatchCommand, site_name: str, env: Mapping[str, str]) -> Submission:
    account, _ = sbatch_command.values_of(command.options, sbatch_command.ACCOUNT_OPTION)
    site = overrides.with_options(sites.load(site_name), account)
    uses_image = _image_fits_variable(site) and not command.is_batch
    variables, left_out = _variables_for(site, env["PATH"], uses_image)
    model = _batch_model(command) if command.is_batch else _served_model(command)
    revision = _revision(command)
    if "IMAGE" in variables and not paths.exists(variables["IMAGE"]):
        raise InputError(
            f"The site's image {variables['IMAGE']} does not exist. "
            f"{_how_to_fetch(model or 'MODEL', revision, site_name, site)}"
        )

    note = f"{command.script} differs from ours, so it is submitted as it is."
    if variables:
        note += f" The site {site_name} sets these variables for it: {', '.join(variables)}."
    if left_out:
        note += f" These keys of the site file are left out: {', '.join(left_out)}."
    return Submission(
        command=command,
        env={**env, **variables, **_model_cache(model, revision)},
        is_batch=command.is_batch,
        notes=[note],
    )
