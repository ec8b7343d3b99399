"""A site's keys as the lines and the settings of a script."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from shardlab.cluster.scripts import bash_words
from shardlab.cluster.scripts.site_commands import function_body
from shardlab.plumbing import shell
from shardlab.sites import vllm_release
from shardlab.sites.keys import Site

_SHEBANG = "#!/bin/bash"


def with_shell(script: str, site: Site) -> str:
    """The script, for a login shell if the site has commands. Only that one defines `module`."""
    if site.setup:
        return f"{_SHEBANG} -l{script.removeprefix(_SHEBANG)}"
    return script


def sbatch_lines(options: Sequence[str]) -> str:
    return "\n".join(f"#SBATCH {option}" for option in options)


def request(site: Site, nodes: int, gpus: int) -> list[str]:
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


def set_up(site: Site) -> str:
    """The body of the script's function set_up."""
    lines = list(site.setup)
    if site.venv and site.runtime == "venv":
        programs = shell.path(f"{site.venv}/bin", site.account)
        lines.append(f"export PATH={programs}:$PATH")
    return function_body(lines, "setup")


def settings(site: Site) -> dict[str, str]:
    """Where the image and the models are. A job and its fetch.sh must agree on these."""
    values = {"SCRATCH_DIR": shell.path(site.scratch, site.account)}
    if site.models:
        values["SHARED_MODELS"] = shell.path(site.models, site.account)
    if site.runtime != "venv":
        values["IMAGE"] = _image(site)
        values["RUNTIME"] = bash_words.array(_runtime(site), site)
    return values


def _image(site: Site) -> str:
    if site.runtime == "shifter":
        return shell.quoted(site.image or vllm_release.image_source(site).removeprefix("docker://"))
    if site.image:
        return shell.path(site.image, site.account)
    folder = site.scratch or "~"
    name = PurePosixPath(vllm_release.image_source(site)).name.replace(":", "_")
    return shell.path(f"{folder}/{name}.sif", site.account)


def _runtime(site: Site) -> list[str]:
    """The command that runs the image."""
    if site.runtime == "shifter":
        return ["shifter", *site.runtime_flags]
    return [site.runtime, "exec", *site.runtime_flags]
