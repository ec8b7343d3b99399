"""Why the planner chose a layout, and which other one the reader may prefer."""

from collections.abc import Iterator, Sequence
from typing import Literal

from shardlab.memory.fit import Fit
from shardlab.memory.layout import experts, search
from shardlab.memory.report.plan import split_text
from shardlab.memory.speed import cost, estimate, trust
from shardlab.memory.speed.timing import Speed

Goal = Literal["fewest GPUs", "throughput", "fewest GPU-hours"]

_SAVING_WORTH_A_NOTE = 0.2


def _weighed(fit: Fit) -> str:
    layout = split_text(fit.tp, fit.pp, fit.replicas, fit.expert_parallel)
    if fit.verdict != "fits":
        return f"{layout} (does not fit)"
    return f"{layout} (room for {int(10 * experts.total_requests(fit)) / 10:,} requests in all)"


def _for_experts(fit: Fit, wants_fewest_gpus: bool) -> Iterator[str]:
    """Replicas or one engine. It names the best layout of the other kind."""
    if fit.verdict != "fits":
        return
    if fit.replicas > 1:
        if experts.fits_with_enough_cache(fit):
            why = (
                "more replicas usually give more throughput, and these are the most that keep a "
                "third of the memory for the cache"
            )
        else:
            why = "it has room for the most requests"
        other = search.fit_on(fit.workload.with_expert_parallel(False), fit.gpus)
        way = f"--tp {other.tp} --pp {other.pp}" if other else ""
    else:
        largest_first = reversed(experts.replica_layouts(fit.workload, fit.gpus))
        other = max(largest_first, key=experts.total_requests, default=None)
        why = "replicas would leave little memory for the cache, and would not hold more requests"
        if wants_fewest_gpus:
            why = "without --gpus or --replicas it plans one engine"
        way = f"--replicas {other.replicas} --tp {other.tp}" if other else ""
        if other and other.expert_parallel:
            way += " --expert-parallel"
    if other and (other.verdict == "fits" or not wants_fewest_gpus):
        text = f"The planner chose {_weighed(fit)} over {_weighed(other)}, because {why}."
        yield f"{text} For the other, give {way}." if other.verdict == "fits" else text


def _for_more_gpus(fit: Fit) -> Iterator[str]:
    gpus = search.fewest_gpus(fit.workload).gpus
    if gpus >= fit.gpus:
        return
    why = "they give more tokens for each GPU-hour"
    if fit.gpus <= cost.charged_gpus(fit.workload.site, gpus):
        why = "the site charges for whole nodes"
    yield f"The model also fits with --gpus {gpus}. The planner chose more GPUs, because {why}."


def why(fit: Fit, goal: Goal | None) -> Iterator[str]:
    if goal == "fewest GPU-hours":
        yield from _for_more_gpus(fit)
    elif goal and fit.workload.spreads_experts:
        yield from _for_experts(fit, wants_fewest_gpus=goal == "fewest GPUs")


def _rate(speed: Speed) -> float:
    """Tokens a second for each GPU that is paid for."""
    fit = speed.work.fit
    return speed.total_tokens_per_s / cost.billed_gpus(fit)


def cheaper_but_less_sure(chosen: Speed, rivals: Sequence[Fit]) -> Iterator[str]:
    """Name an extrapolated layout that the planner passed over, if it may save much."""
    for rival in filter(trust.extrapolated, rivals):
        fit = rival.again(chosen.work.fit.workload)  # with the context that the plan has
        if fit.verdict != "fits":
            continue
        saving = 1 - _rate(chosen) / _rate(estimate(fit, chosen.work.load))
        if saving >= _SAVING_WORTH_A_NOTE:
            yield (
                f"With --gpus {fit.gpus}, the estimate costs {saving:.0%} less. The planner did "
                "not choose that, because it is extrapolated. Measure both with a pilot."
            )
            return
