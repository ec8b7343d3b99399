"""Layouts for a mixture of experts, whose experts `vllm serve` spreads over all its replicas."""

from collections.abc import Iterator
from dataclasses import replace

from shardlab import InputError
from shardlab.memory import fit, search
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario
from shardlab.memory.text import split_text
from shardlab.models.shape import Shape


def check(shape: Shape, tp: int, replicas: int) -> None:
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


def _total_requests(plan: Plan) -> float:
    return plan.replicas * plan.requests


def _fits_with_enough_cache(plan: Plan) -> bool:
    return plan.verdict == "fits" and search.leaves_enough_cache(plan)


def replica_layouts(scenario: Scenario, gpus: int) -> list[Plan]:
    """Each way to use all `gpus` as replicas that lie inside nodes, the most replicas first."""
    with_whole_experts = scenario.with_expert_parallel()
    node = scenario.gpus_per_node
    if gpus > node and gpus % node:  # every node must have as many replicas
        return []
    if gpus > node and not scenario.network.suits_every_layer:
        return []
    # Whole experts need no cutting, but a GPU that gets more of them holds up the others.
    is_even = scenario.shape.experts % gpus == 0
    can_cut = not scenario.shape.expert_problem(gpus)
    chosen = with_whole_experts if is_even or not can_cut else scenario
    if chosen.shape.expert_problem(gpus):
        return []
    sizes = [tp for tp in search.replica_sizes(gpus, node) if not chosen.shape.tp_problem(tp)]
    return [fit.evaluate(chosen, tp, 1, gpus // tp) for tp in sizes]


def most_throughput(scenario: Scenario, gpus: int) -> Plan | None:
    """The replicas to use on `gpus` GPUs, or None where one engine is better."""
    candidates = replica_layouts(scenario, gpus)
    for candidate in candidates:
        if _fits_with_enough_cache(candidate):
            return candidate
    fitting = [candidate for candidate in candidates if candidate.verdict == "fits"]
    if not fitting:
        return None
    roomiest = max(fitting, key=_total_requests)
    one = search.plan_on(scenario, gpus)
    if one and one.verdict == "fits" and one.requests >= _total_requests(roomiest):
        return None
    return roomiest


def _weighed(plan: Plan) -> str:
    layout = split_text(plan.tp, plan.pp, plan.replicas, plan.expert_parallel)
    if plan.verdict != "fits":
        return f"{layout} (does not fit)"
    return f"{layout} (room for {int(10 * _total_requests(plan)) / 10:,} requests in all)"


def reason(scenario: Scenario, plan: Plan, wants_fewest_gpus: bool) -> Iterator[str]:
    """Why the planner chose `plan`, and the best layout of the other kind."""
    gpus = plan.tp * plan.pp * plan.replicas
    if plan.verdict != "fits":
        return
    if plan.replicas > 1:
        if _fits_with_enough_cache(plan):
            why = (
                "more replicas usually give more throughput, and these are the most that keep a "
                "third of the memory for the cache"
            )
        else:
            why = "it has room for the most requests"
        with_cut_experts = replace(scenario.shape, whole_experts=False)
        other = search.plan_on(scenario.with_shape(with_cut_experts, scenario.weight_format), gpus)
        way = f"--tp {other.tp} --pp {other.pp}" if other else ""
    else:
        largest_first = reversed(replica_layouts(scenario, gpus))
        other = max(largest_first, key=_total_requests, default=None)
        why = "replicas would leave little memory for the cache, and would not hold more requests"
        if wants_fewest_gpus:
            why = "without --gpus or --replicas it plans one engine"
        way = f"--replicas {other.replicas} --tp {other.tp}" if other else ""
        if other and other.expert_parallel:
            way += " --expert-parallel"
    if other and (other.verdict == "fits" or not wants_fewest_gpus):
        text = f"The planner chose {_weighed(plan)} over {_weighed(other)}, because {why}."
        yield f"{text} For the other, give {way}." if other.verdict == "fits" else text


def notes(scenario: Scenario, tp: int, replicas: int, nodes: int) -> Iterator[str]:
    """What the user of such a layout should know."""
    shape = scenario.shape
    gpus = scenario.ranks(tp, replicas).of_experts
    if shape.whole_experts and shape.experts % gpus:
        yield (
            f"{shape.experts} experts do not divide evenly among {gpus} GPUs. The plan is for a "
            "GPU with one more, and the others wait for it."
        )
    if not scenario.spreads_experts or replicas == 1:
        return
    note = (
        f"vLLM spreads the experts over all {gpus} GPUs, so the replicas take each step together "
        "and stop together."
    )
    if nodes > 1:
        note += " Every layer then sends tokens between nodes, which needs a fast network."
        in_one_node = search.plan_on(scenario, scenario.gpus_per_node)
        if in_one_node and in_one_node.verdict == "fits":
            note += " The model also fits into one node, and a job for each node would send none."
    yield note
