"""A launch as the request and the settings of a script that starts vLLM."""

from typing import Any

from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts import assembly, bash_words, site_values, steps
from shardlab.cluster.scripts.assembly import Uses
from shardlab.cluster.scripts.site_commands import function_body
from shardlab.plumbing import shell
from shardlab.sites import vllm_release
from shardlab.vllm.releases import RELEASE


def _settings(launch: Launch) -> dict[str, str]:
    """A script has only those that its steps read."""
    site = launch.site
    layout = launch.layout
    values = site_values.settings(site) | {
        "MODEL": shell.quoted(launch.model),
        "FLAGS": bash_words.array(launch.flags, site),
        "GPUS": str(layout.gpus_per_node),
        "TP": str(layout.tp),
        "REPLICAS": str(layout.replicas),
        "BACKEND": launch.backend,
        "PLANNED_VLLM": vllm_release.release_of(site) or RELEASE,
        "OLDEST_VLLM": shell.quoted(launch.oldest_vllm),
        "FABRIC": shell.quoted(site.fabric),
        "SSH_PORT": str(site.ssh_port),
        "NODE_SSH_PORT": str(site.node_ssh_port),
        "IDLE_TIMEOUT_S": str(launch.idle_s),
    }
    if site.login:
        values["LOGIN"] = site.login
    if layout.needs and layout.needs.longer_ready_timeout_s:
        values["READY_TIMEOUT_S"] = f"${{READY_TIMEOUT_S:-{layout.needs.longer_ready_timeout_s}}}"
    return values


def assemble(outline: str, launch: Launch, uses: Uses, **values: Any) -> str:
    """serve.sbatch, or an outline that extends it, for this launch."""
    site = launch.site
    account = "" if site.account or site.practice else "--account=ACCOUNT "
    request = site_values.request(site, launch.layout.nodes, launch.layout.gpus_per_node)
    text = assembly.assemble(
        outline,
        uses,
        submit_line=f"sbatch {account}THIS_FILE",
        summary=" ".join(str(launch).splitlines()),
        request=site_values.sbatch_lines(request),
        set_up=site_values.set_up(site),
        on_each_node=function_body(site.on_each_node, "on_each_node"),
        settings=_settings(launch),
        flags_without_steps=steps.flags_without_steps(uses),
        **values,
    )
    return site_values.with_shell(text, site)
