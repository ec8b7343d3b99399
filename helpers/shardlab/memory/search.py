"""The rules by which TP, PP and replicas are chosen. experts.py adds those for experts."""

from dataclasses import replace

from shardlab.memory import fit
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario
from shardlab.models.shape import Shape
from shardlab.vllm import releases

MOST_NODES = 32
LEAST_CACHE_SHARE = 1 / 3  # with less than this for its cache, a vLLM replica serves few requests


def split(shape: Shape | None, engine: str, gpus: int, gpus_per_node: int) -> tuple[int, int]:
    """TP and PP for one engine: as much TP as stays inside a node, and stages for the rest."""
    if engine == "transformers":
        return 1, gpus
    allowed = shape.tp_sizes(gpus_per_node) if shape else range(1, gpus_per_node + 1)
    sizes = [tp for tp in allowed if gpus % tp == 0]
    if gpus > gpus_per_node:
        sizes = [tp for tp in sizes if gpus_per_node % tp == 0]
    return sizes[-1], gpus // sizes[-1]


def plan_on(scenario: Scenario, gpus: int, replicas: int = 1) -> Plan | None:
    """The plan for engines of `gpus` GPUs, unless they would have more stages than layers."""
    tp, pp = split(scenario.shape, scenario.engine, gpus, scenario.gpus_per_node)
    if pp > scenario.shape.layers:
        return None
    return fit.evaluate(scenario, tp, pp, replicas)


def _usual_gpu_counts(scenario: Scenario) -> list[int]:
    node = scenario.gpus_per_node
    if scenario.engine == "transformers":  # it cannot leave one node
        return list(range(1, node + 1))
    powers_of_two = {2**power for power in range(node.bit_length())}
    whole_nodes = {node * nodes for nodes in range(1, MOST_NODES + 1)}
    return sorted(powers_of_two | whole_nodes)


def _is_tight_by_choice(scenario: Scenario, plan: Plan) -> bool:
    """Tight only because the user has lowered vLLM's share, which is cheaper to raise again."""
    usual_share = releases.default_memory_share(scenario.version)
    if plan.verdict != "tight" or scenario.engine != "vllm" or scenario.utilization >= usual_share:
        return False
    as_usual = replace(scenario, utilization=usual_share)
    return fit.evaluate(as_usual, plan.tp, plan.pp).verdict == "fits"


def fewest_gpus(scenario: Scenario, allow_tight: bool = True) -> Plan:
    """The smallest usual layout that fits. If none does, the largest that was tried."""
    plan = fit.evaluate(scenario, tp=1, pp=1)
    for gpus in _usual_gpu_counts(scenario)[1:]:
        if plan.verdict == "fits" or (allow_tight and _is_tight_by_choice(scenario, plan)):
            break
        plan = plan_on(scenario, gpus) or plan
    return plan


def leaves_enough_cache(plan: Plan) -> bool:
    return plan.cache_gib_per_gpu >= LEAST_CACHE_SHARE * plan.budget_gib_per_gpu


def _is_worth_a_replica(plan: Plan) -> bool:
    if plan.verdict != "fits":
        return False
    if plan.engine == "transformers":  # more GPUs would give it memory, but no speed
        return True
    return leaves_enough_cache(plan)


def replica_sizes(gpus: int, gpus_per_node: int) -> list[int]:
    """The GPUs for each of two or more replicas that use all `gpus` and stay inside nodes."""
    return [
        each
        for each in range(1, min(gpus // 2, gpus_per_node) + 1)
        if gpus % each == 0 and (gpus <= gpus_per_node or gpus_per_node % each == 0)
    ]


def most_replicas(scenario: Scenario, gpus: int) -> Plan | None:
    """Replicas send no messages, so take as many as use every GPU. None if not even two do."""
    for gpus_each in replica_sizes(gpus, scenario.gpus_per_node):
        plan = plan_on(scenario, gpus_each, replicas=gpus // gpus_each)
        if plan and _is_worth_a_replica(plan):
            return plan
    return None


def smallest_replica(scenario: Scenario, replicas: int) -> int:
    """The fewest GPUs for each of `replicas` that hold one set of experts between them.

    A replica stays inside a node. If none fits there, this is the largest that is possible.
    """
    node = scenario.gpus_per_node
    found = 1
    for gpus in _usual_gpu_counts(scenario):
        plan = plan_on(scenario, gpus, replicas) if gpus <= node else None
        if plan is None or scenario.shape.expert_problem(plan.tp * replicas):
            continue
        found = gpus
        if plan.verdict == "fits":
            break
    return found
