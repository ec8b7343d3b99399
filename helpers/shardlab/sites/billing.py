"""What a job costs at a site."""

from dataclasses import dataclass

from shardlab.sites.keys import GPU_HOURS, Site
from shardlab.sites.time_limits import minutes


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What a job costs if it runs to its time limit."""

    gpu_hours: float  # as the site counts them, if it bills in GPU-hours
    amount: float
    unit: str
    pays_for_idle_gpus: bool


def charges_whole_nodes(site: Site) -> bool:
    return site.whole_nodes and not set(site.shared_nodes_with) & set(site.sbatch_options)


def cost(site: Site, nodes: int, gpus_per_node: int) -> Cost:
    """The cost of `nodes` nodes with `gpus_per_node` GPUs on each, for the site's `time`."""
    charged_per_node = gpus_per_node
    if charges_whole_nodes(site):
        charged_per_node = site.gpus_per_node
    gpu_hours = nodes * charged_per_node * minutes(site.time) / 60
    amount = gpu_hours * site.billing_rate
    return Cost(
        gpu_hours=amount if site.billing_unit == GPU_HOURS else gpu_hours,
        amount=amount,
        unit=site.billing_unit,
        pays_for_idle_gpus=charged_per_node > gpus_per_node,
    )
