"""TP and PP from what the user has fixed, and the sizes that the model forbids."""

from dataclasses import replace

from shardlab import InputError
from shardlab.memory.workloads import Workload
from shardlab.models.shape import Shape


def split(shape: Shape | None, engine: str, gpus: int, gpus_per_node: int) -> tuple[int, int]:
    """TP and PP for one engine: as much TP as stays inside a node, and stages for the rest."""
    if engine == "transformers":
        return 1, gpus
    allowed = shape.tp_sizes(gpus_per_node) if shape else range(1, gpus_per_node + 1)
    sizes = [tp for tp in allowed if gpus % tp == 0]
    if gpus > gpus_per_node:
        sizes = [tp for tp in sizes if gpus_per_node % tp == 0]
    return sizes[-1], gpus // sizes[-1]


def tp_and_pp(
    workload: Workload, tp: int | None, pp: int | None, gpus: int | None, replicas: int = 1
) -> tuple[int, int]:
    """TP and PP, where the user has given at least one of those or `gpus`, which is for each."""
    if gpus is None:
        return tp or 1, pp or 1
    if tp is None and pp is None:
        return split(workload.shape, workload.engine, gpus, workload.gpus_per_node)
    tp = tp or max(1, gpus // (pp or 1))
    pp = pp or max(1, gpus // tp)
    if tp * pp != gpus:
        copies = f"{replicas} replicas x " if replicas > 1 else ""
        raise InputError(
            f"{copies}TP {tp} x PP {pp} is {replicas * tp * pp} GPUs, not {replicas * gpus}. "
            "Change one of them, or leave --gpus out."
        )
    return tp, pp


def _check_experts(shape: Shape, tp: int, replicas: int) -> None:
    """Raise if vLLM cannot spread the experts over these replicas."""
    gpus = tp * replicas
    problem = shape.expert_problem(gpus)
    if problem is None:
        return
    if shape.whole_experts:
        raise InputError(
            f"--expert-parallel is impossible here: {problem}. Leave it out, or use fewer GPUs."
        )
    way_out = "Change --replicas"
    if gpus <= shape.experts:
        way_out = "Add --expert-parallel, which gives each GPU whole experts, or change --replicas"
    raise InputError(
        f"--replicas {replicas} is impossible: vLLM cuts every expert over the {gpus} GPUs of all "
        f"replicas, and {problem}. {way_out}."
    )


def check_possible(workload: Workload, tp: int, pp: int, replicas: int = 1) -> None:
    if workload.engine == "transformers" and tp > 1:
        raise InputError(
            "device_map splits a model by layers, not with --tp. Give --gpus, or use --engine vllm."
        )
    shape = workload.shape
    if shape is None:
        return
    problem = shape.tp_problem(tp)
    if problem:
        way_out = f"Use one of {shape.tp_sizes(16)}, and --pp for more GPUs"
        if shape.has_experts and not replace(shape, whole_experts=True).tp_problem(tp):
            way_out += "; or add --expert-parallel, which gives each GPU whole experts"
        raise InputError(f"--tp {tp} is impossible: {problem}. {way_out}.")
    if workload.spreads_experts:
        _check_experts(shape, tp, replicas)
    if pp > shape.layers:
        raise InputError(f"{shape.layers} layers cannot fill {pp} pipeline stages. Use fewer GPUs.")
