"""What a slow network between nodes means for a layout."""

from collections.abc import Iterator

from shardlab.memory import search
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario


def warnings(scenario: Scenario, plan: Plan) -> Iterator[str]:
    node = scenario.gpus_per_node
    joined = scenario.ranks(plan.tp, plan.replicas)
    if scenario.network.suits_every_layer or plan.tp * plan.pp * joined.replicas <= node:
        return
    network = f"The site's nodes are joined by {scenario.network}."
    if joined.of_experts > node:
        yield (
            f"{network} That is slow for this layout, which sends messages between nodes in every "
            "layer. Keep --tp and --replicas inside one node, and use pipeline stages across nodes."
        )
    in_one_node = search.plan_on(scenario, node)
    if in_one_node and in_one_node.verdict == "fits":
        yield (
            f"{network} The model also fits into one node, so a job for each node is faster than "
            "one job across nodes."
        )
