"""The searches for the fewest GPUs and the most replicas. experts.py adds those for experts."""

from dataclasses import replace

from shardlab.memory.fit import Fit, evaluate
from shardlab.memory.layout import context, sizes
from shardlab.memory.workloads import Counted, Workload
from shardlab.models import files
from shardlab.plumbing.units import GIB
from shardlab.vllm import releases

_MOST_NODES = 32
LEAST_CACHE_SHARE = 1 / 3  # with less than this for its cache, a vLLM replica serves few requests
_UNPLANNED_WEIGHT_SHARE = 2 / 3  # of a GPU, for a model of which only the files' size is known


def fit_on(workload: Counted, gpus: int, replicas: int = 1) -> Fit | None:
    """The fit of engines of `gpus` GPUs, unless they would have more stages than layers."""
    tp, pp = sizes.split(workload.shape, workload.engine, gpus, workload.gpus_per_node)
    if pp > workload.shape.layers:
        return None
    return evaluate(workload, tp, pp, replicas)


def usual_gpu_counts(node: int) -> list[int]:
    """Powers of two inside one node of so many GPUs, and then whole nodes."""
    powers_of_two = {2**power for power in range(node.bit_length())}
    whole_nodes = {node * nodes for nodes in range(1, _MOST_NODES + 1)}
    return sorted(powers_of_two | whole_nodes)


def _gpu_counts(workload: Counted) -> list[int]:
    if workload.engine == "transformers":  # it cannot leave one node
        return list(range(1, workload.gpus_per_node + 1))
    return usual_gpu_counts(workload.gpus_per_node)


def _is_tight_by_choice(fit: Fit) -> bool:
    """Tight only because the user has lowered vLLM's share, which is cheaper to raise again."""
    workload = fit.workload
    usual_share = releases.default_memory_share(workload.version)
    if fit.verdict != "tight" or workload.engine != "vllm" or workload.share >= usual_share:
        return False
    as_usual = replace(workload.options, gpu_memory_utilization=None)
    return fit.again(replace(workload, options=as_usual)).verdict == "fits"


def fewest_gpus(workload: Counted, allow_tight: bool = True) -> Fit:
    """The smallest usual layout that fits. If none does, the largest that was tried."""
    fit = evaluate(workload, tp=1, pp=1)
    for gpus in _gpu_counts(workload)[1:]:
        if fit.verdict == "fits" or (allow_tight and _is_tight_by_choice(fit)):
            break
        fit = fit_on(workload, gpus) or fit
    return fit


def leaves_enough_cache(fit: Fit) -> bool:
    return fit.cache_bytes >= LEAST_CACHE_SHARE * fit.budget_bytes


def _is_worth_a_replica(fit: Fit) -> bool:
    if fit.verdict != "fits":
        return False
    if fit.workload.engine == "transformers":  # more GPUs would give it memory, but no speed
        return True
    return leaves_enough_cache(fit)


def replica_sizes(gpus: int, gpus_per_node: int) -> list[int]:
    """The GPUs for each of two or more replicas that use all `gpus` and stay inside nodes."""
    return [
        each
        for each in range(1, min(gpus // 2, gpus_per_node) + 1)
        if gpus % each == 0 and (gpus <= gpus_per_node or gpus_per_node % each == 0)
    ]


def most_replicas(workload: Counted, gpus: int) -> Fit | None:
    """Replicas send no messages, so take as many as use every GPU. None if not even two do."""
    for gpus_each in replica_sizes(gpus, workload.gpus_per_node):
        fit = fit_on(workload, gpus_each, replicas=gpus // gpus_each)
        if fit and _is_worth_a_replica(fit):
            return fit
    return None


def _smallest_replica(workload: Counted, replicas: int) -> int:
    """The fewest GPUs for each of `replicas` that hold one set of experts between them.

    A replica stays inside a node. If none fits there, this is the largest that is possible.
    """
    node = workload.gpus_per_node
    found = 1
    for gpus in _gpu_counts(workload):
        fit = fit_on(workload, gpus, replicas) if gpus <= node else None
        if fit is None or workload.shape.expert_problem(fit.tp * replicas):
            continue
        found = gpus
        if fit.verdict == "fits":
            break
    return found


def fewest_gpus_each(workload: Workload, replicas: int) -> int:
    """The GPUs that each of `replicas` needs. Without a plan, that is one."""
    if not isinstance(workload, Counted):
        return 1
    workload = context.for_choosing(workload)
    if workload.spreads_experts and replicas > 1:
        return _smallest_replica(workload, replicas)
    return fewest_gpus(workload).gpus


def narrowest_tp(workload: Workload, pp: int) -> int:
    """The smallest TP size with which `pp` stages fit, or else the largest that a node allows."""
    if not isinstance(workload, Counted):
        return 1
    sizes.check_possible(workload, 1, pp)
    workload = context.for_choosing(workload)
    allowed = workload.shape.tp_sizes(workload.gpus_per_node)
    for tp in allowed:
        if evaluate(workload, tp, pp).verdict == "fits":
            return tp
    return allowed[-1]


def replicas_by_file_size(workload: Workload, gpus: int) -> int:
    """The engines run more kinds of model than the planner can count."""
    if workload.gpu is None or workload.model.folder is None:
        return 1
    weights_gib = files.weight_bytes(workload.model.folder) / GIB
    gpus_needed = weights_gib / (_UNPLANNED_WEIGHT_SHARE * workload.gpu.memory_gib)
    for gpus_each in range(1, gpus):
        if gpus_each >= gpus_needed and gpus % gpus_each == 0:
            return gpus // gpus_each
    return 1
