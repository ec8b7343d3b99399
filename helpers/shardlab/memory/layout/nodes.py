"""The nodes of a Slurm job. Every one of them has the same number of GPUs and replicas."""

import math
from collections.abc import Iterator

from shardlab import InputError
from shardlab.memory.fit import nodes_of_one_job
from shardlab.memory.layout.search import fewest_gpus_each
from shardlab.memory.workloads import Workload

# vLLM gives all replicas one meeting address, so none of them can have a second node.
EACH_IN_ONE_NODE = "In a job with several replicas, each must fit in one node."
_ONE_JOB_EACH = f"{EACH_IN_ONE_NODE} Submit a job for each"


def _check_divides(tp: int | None, gpus: int) -> None:
    if tp and gpus % tp:
        raise InputError(
            f"--tp {tp} does not divide the model's {gpus} GPUs. Change it, or leave it out."
        )


def _for_one_replica(
    workload: Workload, nodes: int | None, gpus_per_node: int | None, tp: int | None, whole: bool
) -> tuple[int, int]:
    if not (nodes or tp) and gpus_per_node:
        gpus = fewest_gpus_each(workload.with_gpus_per_node(gpus_per_node), replicas=1)
        nodes = math.ceil(gpus / gpus_per_node)
    if gpus_per_node is None and nodes and whole:
        gpus_per_node = workload.gpus_per_node
    elif gpus_per_node is None:
        gpus_per_node = min(workload.gpus_per_node, tp or 1)
    nodes = nodes or math.ceil((tp or 1) / gpus_per_node)
    _check_divides(tp, nodes * gpus_per_node)
    return nodes, gpus_per_node


def _fewest_nodes(replicas: int, gpus_each: int, node_gpus: int) -> int:
    if gpus_each > node_gpus:
        raise InputError(
            f"One replica takes {gpus_each} GPUs, and a node gives {node_gpus}. {_ONE_JOB_EACH}."
        )
    return nodes_of_one_job(replicas, gpus_each, node_gpus)


def _replicas_per_node(replicas: int, nodes: int) -> int:
    if replicas % nodes == 0:
        return replicas // nodes
    way_out = "Make --replicas a multiple of --nodes"
    if replicas < nodes:
        way_out = f"{_ONE_JOB_EACH}, or use fewer nodes"
    raise InputError(
        f"{replicas} replicas cannot be divided evenly among {nodes} nodes. {way_out}."
    )


def nodes_and_gpus(
    workload: Workload,
    nodes: int | None,
    gpus_per_node: int | None,
    tp: int | None,
    replicas: int,
    whole: bool,
) -> tuple[int, int]:
    """The nodes, and the GPUs on each. What is not given is as small as fits."""
    if replicas == 1:
        return _for_one_replica(workload, nodes, gpus_per_node, tp, whole)

    least_gpus = tp or fewest_gpus_each(workload, replicas)
    if nodes is None:
        nodes = _fewest_nodes(replicas, least_gpus, gpus_per_node or workload.gpus_per_node)
        whole = False
    per_node = _replicas_per_node(replicas, nodes)
    if gpus_per_node is None:
        gpus_per_node = workload.gpus_per_node if whole else per_node * least_gpus
    if gpus_per_node % per_node:
        raise InputError(
            f"{per_node} replicas cannot share a node's {gpus_per_node} GPUs. "
            "Change --gpus-per-node."
        )
    _check_divides(tp, gpus_per_node // per_node)
    return nodes, gpus_per_node


def notes_on_nodes(replicas: int, gpus: int, nodes: int, node_gpus: int) -> Iterator[str]:
    """Why a job has more nodes than its GPUs would fill."""
    if replicas > 1 and math.ceil(gpus / node_gpus) < nodes:
        yield (
            f"Every node must have as many replicas, so these take {nodes}. "
            "Another count may need fewer."
        )
