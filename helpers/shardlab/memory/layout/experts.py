"""Layouts for a mixture of experts, whose experts `vllm serve` spreads over all its replicas."""

from shardlab.memory.fit import Fit, evaluate
from shardlab.memory.layout import search
from shardlab.memory.workloads import Counted


def total_requests(fit: Fit) -> float:
    return fit.replicas * fit.requests


def fits_with_enough_cache(fit: Fit) -> bool:
    return fit.verdict == "fits" and search.leaves_enough_cache(fit)


def replica_layouts(workload: Counted, gpus: int) -> list[Fit]:
    """Each way to use all `gpus` as replicas that lie inside nodes, the most replicas first."""
    node = workload.gpus_per_node
    if gpus > node and gpus % node:  # every node must have as many replicas
        return []
    if gpus > node and not workload.network.suits_every_layer:
        return []
    # Whole experts need no cutting, but a GPU that gets more of them holds up the others.
    is_even = workload.shape.experts % gpus == 0
    can_cut = not workload.shape.expert_problem(gpus)
    chosen = workload.with_expert_parallel() if is_even or not can_cut else workload
    if chosen.shape.expert_problem(gpus):
        return []
    sizes = [tp for tp in search.replica_sizes(gpus, node) if not chosen.shape.tp_problem(tp)]
    return [evaluate(chosen, tp, 1, gpus // tp) for tp in sizes]


def most_throughput(workload: Counted, gpus: int) -> Fit | None:
    """The replicas to use on `gpus` GPUs, or None where one engine is better."""
    candidates = replica_layouts(workload, gpus)
    for candidate in candidates:
        if fits_with_enough_cache(candidate):
            return candidate
    fitting = [candidate for candidate in candidates if candidate.verdict == "fits"]
    if not fitting:
        return None
    roomiest = max(fitting, key=total_requests)
    one = search.fit_on(workload, gpus)
    if one and one.verdict == "fits" and one.requests >= total_requests(roomiest):
        return None
    return roomiest
