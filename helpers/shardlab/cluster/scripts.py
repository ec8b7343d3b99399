"""Filling a site and a layout into the scripts in slurm/.

Each script there is a runnable file and also a Jinja template: comment lines that start with
"# template:" mark its request and its settings. A file in templates/ replaces only those parts.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2

from shardlab import InputError
from shardlab.cluster.launch import Launch, prepare
from shardlab.cluster.site_commands import function_body
from shardlab.cluster.site_flags import flag_with_variables
from shardlab.plumbing import shell
from shardlab.plumbing.paths import COURSE
from shardlab.sites import time_limits, vllm_release
from shardlab.sites.keys import Site
from shardlab.vllm import commands
from shardlab.vllm.releases import RELEASE

TIME_WARNING_S = 60  # Slurm may send the warning up to a minute earlier
_SHEBANG = "#!/bin/bash"
_NAMES_A_MODEL = re.compile(r"--lora[-_]m|--spec|-sc\b")  # the flags for adapters and draft models
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), COURSE / "slurm"]),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    line_statement_prefix="# template:",
    # Jinja's usual delimiters occur in bash, as in ${#nodes[@]}.
    block_start_string="@{%",
    block_end_string="%}@",
    variable_start_string="@{{",
    variable_end_string="}}@",
    comment_start_string="@{#",
    comment_end_string="#}@",
)
_TEMPLATES.filters["quoted"] = shell.quoted


def script(
    model: str | os.PathLike[str], site: str | os.PathLike[str] | None = None, **options: Any
) -> str:
    """slurm/serve.sbatch, filled in.

    The options are those of `shardlab script`; `flags` go to `vllm serve`.
    """
    return job_script(prepare(model, site, **options))


def serving_script(name: str, launch: Launch, **values: object) -> str:
    """A template that extends slurm/serve.sbatch, filled in."""
    site = launch.site
    return _render(
        name,
        site,
        launch=launch,
        summary=" ".join(str(launch).splitlines()),
        request=_request(site, launch.layout.nodes, launch.layout.gpus_per_node),
        on_each_node=function_body(site.on_each_node, "on_each_node"),
        model=shell.quoted(launch.model),
        flags=_array(launch.flags, site),
        planned_vllm=vllm_release.release_of(site) or RELEASE,
        **values,
    )


def job_script(launch: Launch) -> str:
    """slurm/serve.sbatch for this launch."""
    return serving_script("serve.sbatch", launch)


@dataclass(frozen=True, kw_only=True)
class Client:
    """A command that uses the server inside its job. It also gets --server, and maybe --shard."""

    name: str  # of the job
    program: Sequence[str]
    arguments: Sequence[str]
    variables: Mapping[str, str]
    # The job sets these two to its number of GPUs, and to the seconds that its start took.
    gpus_variable: str
    start_variable: str
    # It sets these to the server's "revision", "number_type" and "weight_format", if it knows them.
    fact_variables: Mapping[str, str]


def client_script(launch: Launch, client: Client, array: int | None) -> str:
    """slurm/serve.sbatch for a job, or an array of jobs, that ends when its client does."""
    seconds = 60 * time_limits.minutes(launch.site.time)
    warning_s = round(min(TIME_WARNING_S, seconds / 10))
    names = [f"--job-name={client.name}", f"--signal=B:USR1@{warning_s}"]
    if array:
        names += [f"--array=0-{array - 1}", "--output=batch-%A_%a.log"]
    else:
        names.append("--output=batch-%j.log")
    variables = (f"{name}={shell.quoted(value)}" for name, value in client.variables.items())
    in_bash = {
        "program": " ".join(map(shell.quoted, client.program)),
        "arguments": _array(client.arguments),
        "variables": " ".join(variables),
    }
    return serving_script(
        "client.sbatch", launch, client=asdict(client) | in_bash, names=names, array=array
    )


def fetch_script(launch: Launch) -> str:
    """slurm/fetch.sh, which downloads this launch's image and model."""
    site = launch.site
    paths = (site.scratch, site.image, site.venv, site.models)
    if not site.account and any("{account}" in path for path in paths):
        raise InputError("This site's scratch folder is named after your project. Give --account.")
    revision = shell.quoted(launch.revision or "main")
    groups = [group for group in commands.grouped(launch.flags) if _NAMES_A_MODEL.match(group[0])]
    # It does not use the runtime's flags, whose variables may exist only in a job.
    return _render(
        "fetch.sh",
        replace(site, runtime_flags=()),
        model=shell.quoted(launch.model),
        revision=revision,
        flags=_array([word for group in groups for word in group], site),
        image_source=shell.quoted(vllm_release.image_source(site)),
    )


def batch_script(site: Site, gpus: int) -> str:
    """slurm/batch.sbatch for this site, with `gpus` GPUs for each task. It uses no image."""
    return _render("batch.sbatch", site, request=_request(site, nodes=1, gpus=gpus))


def _render(name: str, site: Site, **values: object) -> str:
    shared_models = shell.path(site.models, site.account) if site.models else ""
    text = _TEMPLATES.get_template(f"{name}.jinja").render(
        site=site,
        set_up=_set_up(site),
        image=_image(site),
        runtime=_array(_runtime(site), site),
        scratch=shell.path(site.scratch, site.account),
        shared_models=shared_models,
        **values,
    )
    if site.setup:  # `module` is defined in a login shell
        return f"{_SHEBANG} -l{text.removeprefix(_SHEBANG)}"
    return text


def _request(site: Site, nodes: int, gpus: int) -> list[str]:
    """The sbatch options for `nodes` nodes with `gpus` GPUs on each."""
    options = [f"--time={site.time}", f"--nodes={nodes}"]
    if site.gpu_request == "gres":
        options.append(f"--gres=gpu:{gpus}")
    else:
        options.append(f"--gpus-per-node={gpus}")
    options.append(f"--cpus-per-task={gpus * site.cpus_per_gpu}")
    if site.memory_gb_per_gpu:
        options.append(f"--mem={gpus * site.memory_gb_per_gpu}G")
    return [*options, *site.sbatch_options]


def _set_up(site: Site) -> str:
    lines = list(site.setup)
    if site.venv and site.runtime == "venv":
        programs = shell.path(f"{site.venv}/bin", site.account)
        lines.append(f"export PATH={programs}:$PATH")
    return function_body(lines, "setup")


def _image(site: Site) -> str:
    if site.runtime == "venv":
        return "''"
    if site.runtime == "shifter":
        return shell.quoted(site.image or vllm_release.image_source(site).removeprefix("docker://"))
    if site.image:
        return shell.path(site.image, site.account)
    folder = site.scratch or "~"
    name = PurePosixPath(vllm_release.image_source(site)).name.replace(":", "_")
    return shell.path(f"{folder}/{name}.sif", site.account)


def _runtime(site: Site) -> list[str]:
    """The command that runs an image. Without one, it is the script's default."""
    if site.runtime == "shifter":
        return ["shifter", *site.runtime_flags]
    program = "apptainer" if site.runtime == "venv" else site.runtime
    return [program, "exec", *site.runtime_flags]


def _word(text: str, site: Site | None) -> str:
    """Variables are filled in only in a site's own flags. A user's text stays text."""
    if site and text in (*site.runtime_flags, *site.vllm_flags):
        return flag_with_variables(text, site.setup)
    return shell.quoted(text)


def _array(words: Sequence[str], site: Site | None = None) -> str:
    """A bash array, with a line for each option if there are several."""
    options = [word for word in words if word.startswith("--")]
    if len(options) < 2:
        return f"({' '.join(_word(word, site) for word in words)})"
    text = "("
    for word in words:
        text += "\n        " if word.startswith("--") else " "
        text += _word(word, site)
    return f"{text}\n    )"
