"""From a workload, and whatever the user has fixed of its layout, to the whole layout."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from shardlab import InputError
from shardlab.memory import advice, caveats, cost, estimate, experts, fit, network, ranking, search
from shardlab.memory.load import Load
from shardlab.memory.needs import JobNeeds, job_needs
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario
from shardlab.memory.workloads import Workload
from shardlab.models import files
from shardlab.models.shape import Shape
from shardlab.plumbing.units import GIB
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions

Goal = Literal["fewest GPUs", "throughput", "fewest GPU-hours"]

WORKING_CONTEXT = 4096  # where the context is left to the engine, a layout must hold this much
OWN_CODE = (
    "Loading this model runs Python code from its repository, with your rights. vLLM stops unless "
    "it gets --trust-remote-code, and we never add that. Read the model's .py files. If you trust "
    "them, add the flag to vLLM's; in shardlab's commands, that is: -- --trust-remote-code"
)
UNPLANNED_WEIGHT_SHARE = 2 / 3  # of a GPU, for a model of which only the files' size is known


@dataclass(frozen=True)
class Layout:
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


def widest_tp(shape: Shape, gpus: int) -> int:
    """The largest TP size that the model allows on at most `gpus` GPUs."""
    return shape.tp_sizes(gpus)[-1]


def narrowest_split(shape: Shape) -> int:
    """The smallest TP size above 1 that the model allows."""
    return shape.tp_sizes(shape.heads)[1]


def _check_possible(workload: Workload, tp: int, pp: int, replicas: int = 1) -> None:
    if workload.engine == "transformers" and tp > 1:
        raise InputError(
            "device_map splits a model by layers, not with --tp. Give --gpus, or use --engine vllm."
        )
    shape = workload.shape
    if shape is None:
        return
    if workload.scenario:
        shape = workload.scenario.shape  # the groups of a quantization limit TP too
    problem = shape.tp_problem(tp)
    if problem:
        way_out = f"Use one of {shape.tp_sizes(16)}, and --pp for more GPUs"
        if shape.has_experts and not replace(shape, whole_experts=True).tp_problem(tp):
            way_out += "; or add --expert-parallel, which gives each GPU whole experts"
        raise InputError(f"--tp {tp} is impossible: {problem}. {way_out}.")
    if workload.spreads_experts:
        experts.check(shape, tp, replicas)
    if pp > shape.layers:
        raise InputError(f"{shape.layers} layers cannot fill {pp} pipeline stages. Use fewer GPUs.")


def _for_choosing(workload: Workload) -> Workload:
    """The workload by which layouts are compared."""
    if workload.shape and workload.options.max_model_len == LONGEST_THAT_FITS:
        needed = max(WORKING_CONTEXT, workload.load.least_context if workload.load else 0)
        return workload.with_context(min(workload.shape.max_context, needed))
    return workload


def _open_context(scenario: Scenario, plan: Plan, load: Load | None) -> int:
    """The context, where the user has left it to us. `plan` is for the longest that is wanted."""
    longest = fit.longest_context(scenario, plan)
    if load is None:
        return max(longest, min(scenario.context, fit.CONTEXT_STEP))
    if longest >= load.least_context:
        return longest
    # A short context refuses many of the requests. Give up the margin if that doubles the context.
    wanted = max(WORKING_CONTEXT, load.least_context)
    if_tight = min(wanted, fit.longest_context(scenario, plan, allow_tight=True))
    return max(load.tokens, if_tight if if_tight >= 2 * longest else longest)


def _layout(
    workload: Workload,
    tp: int,
    pp: int,
    replicas: int = 1,
    chosen_for: Goal | None = None,
) -> Layout:
    _check_possible(workload, tp, pp, replicas)
    nodes = math.ceil(tp * pp * replicas / workload.gpus_per_node)
    on_trust = (OWN_CODE,) if workload.lacks_trust else ()
    scenario = workload.scenario
    if scenario is None:
        options = workload.options
        return Layout(tp, pp, replicas, nodes, options, None, None, on_trust, workload.lacks_trust)

    plan = fit.evaluate(scenario, tp, pp, replicas)
    if workload.options.max_model_len == LONGEST_THAT_FITS:
        scenario = replace(scenario, context=_open_context(scenario, plan, workload.load))
        plan = fit.evaluate(scenario, tp, pp, replicas)
    on_network = tuple(network.warnings(scenario, plan))
    notes = [*on_trust, *on_network]
    if chosen_for == "fewest GPU-hours":
        notes += ranking.why_more_gpus(scenario, plan)
    elif chosen_for in ("fewest GPUs", "throughput") and scenario.spreads_experts:
        notes += experts.reason(scenario, plan, wants_fewest_gpus=chosen_for == "fewest GPUs")
    load = workload.load
    if load and plan.requests >= 1:
        plan = cost.with_cost(scenario, estimate.with_speed(scenario, plan, load))
        plan = replace(plan, ranking=ranking.table(scenario, tp * pp * replicas, load))
        notes += estimate.notes(scenario, plan, load)
        notes += cost.notes(scenario, plan)
    if load and chosen_for == "fewest GPU-hours":
        notes += ranking.cheaper_but_less_sure(scenario, plan, load)
    plan = advice.advise(scenario, plan, notes, load)
    return Layout(
        tp,
        pp,
        replicas,
        nodes,
        advice.engine_options(scenario, plan),
        plan,
        job_needs(scenario, tp * pp, replicas, nodes),
        (*caveats.warnings(scenario), *on_trust, *on_network),
        workload.lacks_trust,
    )


def _sizes(
    workload: Workload, tp: int | None, pp: int | None, gpus: int | None, replicas: int = 1
) -> tuple[int, int]:
    """TP and PP, where the user has given at least one of those or `gpus`, which is for each."""
    if gpus is None:
        return tp or 1, pp or 1
    if tp is None and pp is None:
        shape = workload.scenario.shape if workload.scenario else workload.shape
        return search.split(shape, workload.engine, gpus, workload.gpus_per_node)
    tp = tp or max(1, gpus // (pp or 1))
    pp = pp or max(1, gpus // tp)
    if tp * pp != gpus:
        copies = f"{replicas} replicas x " if replicas > 1 else ""
        raise InputError(
            f"{copies}TP {tp} x PP {pp} is {replicas * tp * pp} GPUs, not {replicas * gpus}. "
            "Change one of them, or leave --gpus out."
        )
    return tp, pp


def one_engine(
    workload: Workload, tp: int | None = None, pp: int | None = None, gpus: int | None = None
) -> Layout:
    """One copy of the model, as given. With nothing given, on the fewest GPUs that hold it."""
    scenario = _for_choosing(workload).scenario
    if scenario and not (tp or pp or gpus):
        fewest = search.fewest_gpus(scenario)
        return _layout(workload, fewest.tp, fewest.pp, chosen_for="fewest GPUs")
    return _layout(workload, *_sizes(workload, tp, pp, gpus))


def fewest_gpus_each(workload: Workload, replicas: int) -> int:
    """The GPUs that each of `replicas` needs."""
    scenario = _for_choosing(workload).scenario
    if scenario is None:
        return 1
    if scenario.spreads_experts:
        return search.smallest_replica(scenario, replicas)
    fewest = search.fewest_gpus(scenario)
    return fewest.tp * fewest.pp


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
        gpus_each = fewest_gpus_each(workload, replicas)
    return _layout(workload, *_sizes(workload, tp, pp, gpus_each, replicas), replicas)


def narrowest_tp(workload: Workload, pp: int) -> int:
    """The smallest TP size with which `pp` stages fit, or else the largest that a node allows."""
    scenario = _for_choosing(workload).scenario
    if scenario is None:
        return 1
    _check_possible(workload, 1, pp)
    sizes = scenario.shape.tp_sizes(scenario.gpus_per_node)
    for tp in sizes:
        if fit.evaluate(scenario, tp, pp).verdict == "fits":
            return tp
    return sizes[-1]


def _replicas_by_file_size(workload: Workload, gpus: int) -> int:
    """The engines run more kinds of model than the planner can count."""
    if workload.gpu is None or workload.model.folder is None:
        return 1
    weights_gib = files.weight_bytes(workload.model.folder) / GIB
    gpus_needed = weights_gib / (UNPLANNED_WEIGHT_SHARE * workload.gpu.memory_gib)
    for gpus_each in range(1, gpus):
        if gpus_each >= gpus_needed and gpus % gpus_each == 0:
            return gpus // gpus_each
    return 1


def _fill_gpus_with_experts(workload: Workload, for_choosing: Scenario, gpus: int) -> Layout:
    found = experts.most_throughput(for_choosing, gpus)
    if found is None:
        return _layout(workload, *_sizes(workload, None, None, gpus), chosen_for="throughput")
    if found.expert_parallel and workload.scenario:
        workload = workload.with_scenario(ranking.for_layout(workload.scenario, found))
    return _layout(workload, found.tp, found.pp, found.replicas, chosen_for="throughput")


def fill_gpus(
    workload: Workload,
    gpus: int,
    tp: int | None = None,
    pp: int | None = None,
    replicas: int | None = None,
) -> Layout:
    """The most throughput from `gpus` GPUs. Sizes that are given may ask for more than those."""
    if tp or pp:
        tp, pp = _sizes(workload, tp, pp, gpus=None)
        return _layout(workload, tp, pp, replicas or max(1, gpus // (tp * pp)))

    scenario = _for_choosing(workload).scenario
    if replicas is None and scenario and scenario.spreads_experts:
        return _fill_gpus_with_experts(workload, scenario, gpus)
    if replicas is None and scenario:
        copies = search.most_replicas(scenario, gpus)
        replicas = copies.replicas if copies else 1
    elif replicas is None:
        replicas = _replicas_by_file_size(workload, gpus)
    tp, pp = _sizes(workload, None, None, gpus=max(1, gpus // replicas))
    return _layout(workload, tp, pp, replicas)


def fastest(workload: Workload, gpus: int | None) -> Layout | None:
    """The best layout for the workload's load, or None where memory alone must decide.

    Without `gpus`, the best is that with the fewest GPU-hours, unless the concurrency is fixed.
    """
    scenario = _for_choosing(workload).scenario
    load = workload.load
    if scenario is None or workload.scenario is None or load is None:
        return None
    if gpus:
        found = next(iter(ranking.fastest_first(scenario, gpus, load)), None)
    else:
        found = None if load.concurrency else ranking.cheapest(scenario, load)
    if found is None:
        return None
    workload = workload.with_scenario(ranking.for_layout(workload.scenario, found))
    chosen_for: Goal | None = None if gpus else "fewest GPU-hours"
    return _layout(workload, found.tp, found.pp, found.replicas, chosen_for)
