"""The layouts that a number of GPUs allows, compared by their estimated speed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from shardlab.memory import estimate, experts, fit, search
from shardlab.memory.load import Load
from shardlab.memory.result import Plan, Ranked
from shardlab.memory.scenario import Scenario

_EXTRAPOLATED_CREDIT = 0.85  # a small lead on paper is no reason for an untested kind of layout
_MOST_SHOWN = 6
_WORTH_MORE_GPUS = 1.1  # a larger job waits longer in the queue, so it must do this much more
_DOUBLINGS = 2
_SAVING_WORTH_A_NOTE = 0.2


def for_layout(scenario: Scenario, plan: Plan) -> Scenario:
    if plan.expert_parallel and not scenario.shape.whole_experts:
        return scenario.with_expert_parallel()
    return scenario


def _engines(scenario: Scenario, gpus: int, replicas: int) -> Iterator[Plan]:
    """Each TP and PP for engines of `gpus` GPUs, in which TP stays inside a node."""
    node = scenario.gpus_per_node
    for tp in reversed(scenario.shape.tp_sizes(min(gpus, node))):
        fills_nodes = gpus * replicas <= node or node % tp == 0
        if gpus % tp == 0 and fills_nodes and gpus // tp <= scenario.shape.layers:
            yield fit.evaluate(scenario, tp, gpus // tp, replicas)


def _layouts(scenario: Scenario, gpus: int) -> Iterator[Plan]:
    yield from _engines(scenario, gpus, replicas=1)
    if scenario.spreads_experts:
        yield from experts.replica_layouts(scenario, gpus)
        return
    for gpus_each in search.replica_sizes(gpus, scenario.gpus_per_node):
        yield from _engines(scenario, gpus_each, gpus // gpus_each)


def _total(plan: Plan) -> float:
    assert plan.estimate
    return plan.estimate.total_tokens_per_s


def _trusted_total(plan: Plan) -> float:
    assert plan.estimate
    return _total(plan) * _EXTRAPOLATED_CREDIT ** len(plan.estimate.extrapolated)


def fastest_first(scenario: Scenario, gpus: int, load: Load) -> list[Plan]:
    """The layouts that fit on exactly `gpus` GPUs, each with its speed."""
    plans = [
        estimate.with_speed(for_layout(scenario, plan), plan, load)
        for plan in _layouts(scenario, gpus)
        if plan.verdict == "fits"
    ]
    return sorted(plans, key=_trusted_total, reverse=True)


def _charged(scenario: Scenario, gpus: int) -> int:
    return scenario.terms.charged_gpus(gpus) if scenario.terms else gpus


def _best_of_each_size(scenario: Scenario, load: Load) -> Iterator[tuple[int, Plan]]:
    """From the fewest GPUs that fit, which leave little cache, to a few times as many."""
    fewest = search.fewest_gpus(scenario)
    least_gpus = fewest.tp * fewest.pp
    counts = {least_gpus * 2**doublings for doublings in range(_DOUBLINGS + 1)}
    counts.add(_charged(scenario, least_gpus))
    most_gpus = max(least_gpus, scenario.terms.most_gpus) if scenario.terms else math.inf
    for gpus in sorted(count for count in counts if count <= most_gpus):
        for plan in fastest_first(scenario, gpus, load)[:1]:
            yield gpus, plan


def cheapest(scenario: Scenario, load: Load) -> Plan | None:
    """The layout with the most tokens for a paid GPU-hour."""
    best = None
    best_rate = 0.0
    for gpus, plan in _best_of_each_size(scenario, load):
        rate = _trusted_total(plan) / _charged(scenario, gpus)
        if rate > _WORTH_MORE_GPUS * best_rate:
            best, best_rate = plan, rate
    return best


def cheaper_but_less_sure(scenario: Scenario, chosen: Plan, load: Load) -> Iterator[str]:
    """Name an extrapolated layout that `cheapest` passed over, if it may save much."""
    if chosen.estimate is None:
        return
    own_rate = _total(chosen) / _charged(scenario, chosen.tp * chosen.pp * chosen.replicas)
    for gpus, plan in _best_of_each_size(scenario, load):
        saving = 1 - own_rate / (_total(plan) / _charged(scenario, gpus))
        if saving >= _SAVING_WORTH_A_NOTE and plan.estimate and plan.estimate.extrapolated:
            yield (
                f"With --gpus {gpus}, the estimate costs {saving:.0%} less. The planner did not "
                "choose that, because it is extrapolated. Measure both with a pilot."
            )
            return


def why_more_gpus(scenario: Scenario, plan: Plan) -> Iterator[str]:
    fewest = search.fewest_gpus(scenario)
    gpus = fewest.tp * fewest.pp
    chosen = plan.tp * plan.pp * plan.replicas
    if gpus >= chosen:
        return
    why = "they give more tokens for each GPU-hour"
    if chosen <= _charged(scenario, gpus):
        why = "the site charges for whole nodes"
    yield f"The model also fits with --gpus {gpus}. The planner chose more GPUs, because {why}."


def table(scenario: Scenario, gpus: int, load: Load) -> tuple[Ranked, ...]:
    """The fastest layouts for the load, and always the one that is fastest for one user."""
    rows = []
    for plan in fastest_first(scenario, gpus, load):
        alone = replace(load, concurrency=1)
        for_one = estimate.with_speed(for_layout(scenario, plan), plan, alone)
        assert plan.estimate
        rows.append(
            Ranked(
                tp=plan.tp,
                pp=plan.pp,
                replicas=plan.replicas,
                expert_parallel=plan.expert_parallel,
                total_tokens_per_s=_total(plan),
                one_user_tokens_per_s=_total(for_one),
                extrapolated=bool(plan.estimate.extrapolated),
            )
        )
    shown = rows[:_MOST_SHOWN]
    for_one_user = max(rows, key=lambda row: row.one_user_tokens_per_s, default=None)
    if for_one_user and for_one_user not in shown:
        shown[-1] = for_one_user
    return tuple(shown)
