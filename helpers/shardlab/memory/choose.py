"""A workload's way through the stages, for each kind of question that a command asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shardlab import InputError
from shardlab.memory.fit import Fit, evaluate
from shardlab.memory.inputs.load import Load
from shardlab.memory.layout import context, experts, search, sizes
from shardlab.memory.layout.needs import JobNeeds, needs_of
from shardlab.memory.layout.nodes import nodes_and_gpus
from shardlab.memory.report import command, notes, plan_of
from shardlab.memory.report.plan import Plan
from shardlab.memory.report.reasons import Goal
from shardlab.memory.speed import ranking
from shardlab.memory.workloads import Counted, Workload
from shardlab.vllm.engine_options import EngineOptions


@dataclass(frozen=True)
class Layout:
    """The answer for a command that starts the engine, which it needs with or without a plan."""

    tp: int
    pp: int
    replicas: int
    nodes: int
    options: EngineOptions  # for each replica's engine
    plan: Plan | None  # None where the GPU or the model's shape is unknown
    needs: JobNeeds | None = None  # of a Slurm job with this layout, if there is a plan
    warnings: tuple[str, ...] = ()  # those of the plan's notes that concern the start
    lacks_trust: bool = False  # the model needs --trust-remote-code, which only the user may give

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.nodes


def _answer(
    workload: Workload,
    tp: int,
    pp: int,
    replicas: int = 1,
    goal: Goal | None = None,
    rivals: Sequence[Fit] = (),
) -> Layout:
    sizes.check_possible(workload, tp, pp, replicas)
    nodes = math.ceil(tp * pp * replicas / workload.gpus_per_node)
    lacks_trust = workload.lacks_trust
    if not isinstance(workload, Counted):
        warnings = (notes.OWN_CODE,) if lacks_trust else ()
        return Layout(tp, pp, replicas, nodes, workload.options, None, None, warnings, lacks_trust)
    fit = context.settled(evaluate(workload, tp, pp, replicas))
    return Layout(
        tp,
        pp,
        replicas,
        nodes,
        options=command.engine_options(fit),
        plan=plan_of(fit, goal, rivals),
        needs=needs_of(fit),
        warnings=tuple(notes.warnings(fit)),
        lacks_trust=lacks_trust,
    )


def _as_found(
    workload: Counted, found: Fit, goal: Goal | None, rivals: Sequence[Fit] = ()
) -> Layout:
    workload = workload.with_expert_parallel(found.expert_parallel)
    return _answer(workload, found.tp, found.pp, found.replicas, goal, rivals)


def one_engine(
    workload: Workload, tp: int | None = None, pp: int | None = None, gpus: int | None = None
) -> Layout:
    """One copy of the model, as given. With nothing given, on the fewest GPUs that hold it."""
    if isinstance(workload, Counted) and not (tp or pp or gpus):
        fewest = search.fewest_gpus(context.for_choosing(workload))
        return _as_found(workload, fewest, "fewest GPUs")
    return _answer(workload, *sizes.tp_and_pp(workload, tp, pp, gpus))


def with_replicas(
    workload: Workload,
    replicas: int,
    tp: int | None = None,
    pp: int | None = None,
    gpus: int | None = None,
) -> Layout:
    """So many replicas, on `gpus` GPUs in all. With nothing else given, on the fewest GPUs."""
    if gpus and gpus % replicas:
        raise InputError(
            f"{replicas} replicas cannot share {gpus} GPUs evenly. Change one of them."
        )
    gpus_each = gpus // replicas if gpus else None
    if not (tp or pp or gpus):
        gpus_each = search.fewest_gpus_each(workload, replicas)
    return _answer(workload, *sizes.tp_and_pp(workload, tp, pp, gpus_each, replicas), replicas)


def _fill_gpus_with_experts(workload: Counted, gpus: int) -> Layout:
    found = experts.most_throughput(context.for_choosing(workload), gpus)
    if found:
        return _as_found(workload, found, "throughput")
    tp, pp = sizes.tp_and_pp(workload, None, None, gpus)
    return _answer(workload, tp, pp, goal="throughput")


def fill_gpus(
    workload: Workload,
    gpus: int,
    tp: int | None = None,
    pp: int | None = None,
    replicas: int | None = None,
) -> Layout:
    """The most throughput from `gpus` GPUs. Sizes that are given may ask for more than those."""
    if tp or pp:
        tp, pp = tp or 1, pp or 1
        return _answer(workload, tp, pp, replicas or max(1, gpus // (tp * pp)))

    if replicas is None and isinstance(workload, Counted):
        if workload.spreads_experts:
            return _fill_gpus_with_experts(workload, gpus)
        copies = search.most_replicas(context.for_choosing(workload), gpus)
        replicas = copies.replicas if copies else 1
    elif replicas is None:
        replicas = search.replicas_by_file_size(workload, gpus)
    tp, pp = sizes.tp_and_pp(workload, None, None, gpus=max(1, gpus // replicas))
    return _answer(workload, tp, pp, replicas)


def fill_nodes(
    workload: Workload,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    tp: int | None = None,
    replicas: int = 1,
    whole: bool = True,
) -> Layout:
    """What is not given is as small as fits. With `whole`, given nodes are used with all GPUs."""
    if replicas == 1 and not (nodes or gpus_per_node or tp):
        return one_engine(workload)
    nodes, gpus_per_node = nodes_and_gpus(workload, nodes, gpus_per_node, tp, replicas, whole)
    workload = workload.with_gpus_per_node(gpus_per_node)
    return with_replicas(workload, replicas, tp=tp, gpus=nodes * gpus_per_node)


def fastest(workload: Counted, gpus: int | None) -> Layout | None:
    """The best layout for the workload's load, or None where memory alone must decide.

    Without `gpus`, the best is that with the fewest GPU-hours, unless the concurrency is fixed.
    """
    load = workload.load
    if load is None or (load.concurrency and not gpus):
        return None
    for_choosing = context.for_choosing(workload)
    if gpus:
        speeds = ranking.fastest_first(for_choosing, gpus, load)
        return _as_found(workload, speeds[0].work.fit, goal=None) if speeds else None
    speeds = list(ranking.best_of_each_size(for_choosing, load))
    best = ranking.cheapest(speeds)
    rivals = [speed.work.fit for speed in speeds]
    return _as_found(workload, best.work.fit, "fewest GPU-hours", rivals) if best else None


def for_rows(workload: Workload, load: Load) -> Layout | None:
    """The layout that `plan` finds cheapest for this load, if there is a plan and the load fits."""
    if not isinstance(workload, Counted) or workload.context < load.tokens:
        return None
    return fastest(workload.with_load(load), gpus=None)
