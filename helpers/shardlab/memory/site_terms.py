"""A site's plain values, as the planner takes them."""

import math

from shardlab.memory.terms import Network, Terms
from shardlab.sites.billing import charges_whole_nodes
from shardlab.sites.keys import Site
from shardlab.sites.time_limits import minutes


def terms(site: Site) -> Terms:
    return Terms(
        network=Network(site.network_gbit, site.rdma),
        most_gpus=site.max_gpus or math.inf,
        most_minutes=minutes(site.max_time or site.time),
        least_charged_gpus=site.gpus_per_node if charges_whole_nodes(site) else 1,
        unit=site.billing_unit,
        rate=site.billing_rate,
    )
