"""The script that downloads a job's image and models."""

from dataclasses import replace

from shardlab import InputError
from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts import assembly, bash_words, site_values, steps
from shardlab.plumbing import shell
from shardlab.sites import vllm_release


def fetch_script(launch: Launch) -> str:
    """What slurm/fetch.sh does for this launch."""
    # It does not use the runtime's flags, whose variables may exist only in a job.
    site = replace(launch.site, runtime_flags=())
    paths = (site.scratch, site.image, site.venv, site.models)
    if not site.account and any("{account}" in path for path in paths):
        raise InputError("This site's scratch folder is named after your project. Give --account.")
    settings = site_values.settings(site) | {
        "MODEL": shell.quoted(launch.model),
        "REVISION": shell.quoted(launch.revision or "main"),
        "FLAGS": bash_words.array(steps.further_model_flags(launch.flags), site),
        "IMAGE_SOURCE": shell.quoted(vllm_release.image_source(site)),
    }
    text = assembly.assemble(
        "fetch.sh",
        replace(steps.used_by(launch), state_lines=False, file_flags=True),
        submit_line="bash -l THIS_FILE" if site.setup else "bash THIS_FILE",
        set_up=site_values.set_up(site),
        settings=settings,
    )
    return site_values.with_shell(text, site)
