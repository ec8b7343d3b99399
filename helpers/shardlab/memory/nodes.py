"""Layouts for a Slurm job, in which every node has the same number of GPUs and replicas."""

import math

from shardlab import InputError
from shardlab.memory.caveats import EACH_IN_ONE_NODE
from shardlab.memory.layout import Layout, fastest, fewest_gpus_each, one_engine, with_replicas
from shardlab.memory.load import Load
from shardlab.memory.workloads import Workload

_ONE_JOB_EACH = f"{EACH_IN_ONE_NODE} Submit a job for each"


def _check_divides(tp: int | None, gpus: int) -> None:
    if tp and gpus % tp:
        raise InputError(
            f"--tp {tp} does not divide the model's {gpus} GPUs. Change it, or leave it out."
        )


def _on_exactly(workload: Workload, nodes: int, gpus_per_node: int, tp: int | None) -> Layout:
    gpus = nodes * gpus_per_node
    _check_divides(tp, gpus)
    return one_engine(workload.with_gpus_per_node(gpus_per_node), tp=tp, gpus=gpus)


def _one_replica(
    workload: Workload, nodes: int | None, gpus_per_node: int | None, tp: int | None, whole: bool
) -> Layout:
    if not (nodes or tp or gpus_per_node):
        return one_engine(workload)
    if not (nodes or tp) and gpus_per_node:
        nodes = one_engine(workload.with_gpus_per_node(gpus_per_node)).nodes
    if gpus_per_node is None and nodes and whole:
        gpus_per_node = workload.gpus_per_node
    elif gpus_per_node is None:
        gpus_per_node = min(workload.gpus_per_node, tp or 1)
    nodes = nodes or math.ceil((tp or 1) / gpus_per_node)
    return _on_exactly(workload, nodes, gpus_per_node, tp)


def _fewest_nodes(replicas: int, gpus_each: int, node_gpus: int) -> int:
    if gpus_each > node_gpus:
        raise InputError(
            f"One replica takes {gpus_each} GPUs, and a node gives {node_gpus}. {_ONE_JOB_EACH}."
        )
    for nodes in range(1, replicas):
        if replicas % nodes == 0 and replicas // nodes * gpus_each <= node_gpus:
            return nodes
    return replicas


def _replicas_per_node(replicas: int, nodes: int) -> int:
    if replicas % nodes == 0:
        return replicas // nodes
    way_out = "Make --replicas a multiple of --nodes"
    if replicas < nodes:
        way_out = f"{_ONE_JOB_EACH}, or use fewer nodes"
    raise InputError(
        f"{replicas} replicas cannot be divided evenly among {nodes} nodes. {way_out}."
    )


def for_rows(workload: Workload, load: Load) -> Layout | None:
    """The layout that `plan` finds cheapest for this load, if there is a plan and the load fits."""
    if workload.scenario is None or workload.scenario.context < load.tokens:
        return None
    return fastest(workload.with_load(load), gpus=None)


def fill_nodes(
    workload: Workload,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    tp: int | None = None,
    replicas: int = 1,
    whole: bool = True,
) -> Layout:
    """What is not given is as small as fits. With `whole`, given nodes are used with all GPUs."""
    if replicas == 1:
        return _one_replica(workload, nodes, gpus_per_node, tp, whole)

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
    workload = workload.with_gpus_per_node(gpus_per_node)
    return with_replicas(workload, replicas, tp=tp, gpus=nodes * gpus_per_node)
