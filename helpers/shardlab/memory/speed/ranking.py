"""The layouts that a number of GPUs allows, compared by their estimated speed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from shardlab.memory.fit import Fit, evaluate
from shardlab.memory.inputs.load import Load
from shardlab.memory.layout import experts, search
from shardlab.memory.speed import cost, estimate, trust
from shardlab.memory.speed.timing import Speed
from shardlab.memory.workloads import Counted

_EXTRAPOLATED_CREDIT = 0.85  # a small lead on paper is no reason for an untested kind of layout
_MOST_SHOWN = 6
_WORTH_MORE_GPUS = 1.1  # a larger job waits longer in the queue, so it must do this much more
_DOUBLINGS = 2


@dataclass(frozen=True)
class Ranked:
    """A layout that fits on the plan's GPUs."""

    tp: int
    pp: int
    replicas: int
    expert_parallel: bool
    total_tokens_per_s: float  # under the plan's load
    one_user_tokens_per_s: float
    extrapolated: bool


def _engines(workload: Counted, gpus: int, replicas: int) -> Iterator[Fit]:
    """Each TP and PP for engines of `gpus` GPUs, in which TP stays inside a node."""
    node = workload.gpus_per_node
    for tp in reversed(workload.shape.tp_sizes(min(gpus, node))):
        fills_nodes = gpus * replicas <= node or node % tp == 0
        if gpus % tp == 0 and fills_nodes and gpus // tp <= workload.shape.layers:
            yield evaluate(workload, tp, gpus // tp, replicas)


def _layouts(workload: Counted, gpus: int) -> Iterator[Fit]:
    yield from _engines(workload, gpus, replicas=1)
    if workload.spreads_experts:
        yield from experts.replica_layouts(workload, gpus)
        return
    for gpus_each in search.replica_sizes(gpus, workload.gpus_per_node):
        yield from _engines(workload, gpus_each, gpus // gpus_each)


def _trusted_total(speed: Speed) -> float:
    doubts = len(trust.extrapolated(speed.work.fit))
    return speed.total_tokens_per_s * _EXTRAPOLATED_CREDIT**doubts


def fastest_first(workload: Counted, gpus: int, load: Load) -> list[Speed]:
    """The layouts that fit on exactly `gpus` GPUs."""
    speeds = [estimate(fit, load) for fit in _layouts(workload, gpus) if fit.verdict == "fits"]
    return sorted(speeds, key=_trusted_total, reverse=True)


def best_of_each_size(workload: Counted, load: Load) -> Iterator[Speed]:
    """From the fewest GPUs that fit, which leave little cache, to a few times as many."""
    site = workload.site
    least_gpus = search.fewest_gpus(workload).gpus
    counts = {least_gpus * 2**doublings for doublings in range(_DOUBLINGS + 1)}
    counts.add(cost.charged_gpus(site, least_gpus))
    for gpus in sorted(counts):
        if site is None or gpus <= max(least_gpus, site.most_gpus):
            yield from fastest_first(workload, gpus, load)[:1]


def cheapest(candidates: list[Speed]) -> Speed | None:
    """The one with the most tokens for a paid GPU-hour. The smallest must come first."""
    best = None
    best_rate = 0.0
    for speed in candidates:
        rate = _trusted_total(speed) / cost.billed_gpus(speed.work.fit)
        if rate > _WORTH_MORE_GPUS * best_rate:
            best, best_rate = speed, rate
    return best


def table(workload: Counted, gpus: int, load: Load) -> tuple[Ranked, ...]:
    """The fastest layouts for the load, and always the one that is fastest for one user."""
    alone = replace(load, concurrency=1)
    rows = []
    for speed in fastest_first(workload, gpus, load):
        fit = speed.work.fit
        rows.append(
            Ranked(
                tp=fit.tp,
                pp=fit.pp,
                replicas=fit.replicas,
                expert_parallel=fit.expert_parallel,
                total_tokens_per_s=speed.total_tokens_per_s,
                one_user_tokens_per_s=estimate(fit, alone).total_tokens_per_s,
                extrapolated=bool(trust.extrapolated(fit)),
            )
        )
    shown = rows[:_MOST_SHOWN]
    for_one_user = max(rows, key=lambda row: row.one_user_tokens_per_s, default=None)
    if for_one_user and for_one_user not in shown:
        shown[-1] = for_one_user
    return tuple(shown)
