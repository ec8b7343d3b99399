"""A plan's GPU-hours in a site's own unit, and the number of jobs that they take."""

import math
from collections.abc import Iterator
from dataclasses import replace

from shardlab.memory.needs import job_needs
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario


def with_cost(scenario: Scenario, plan: Plan) -> Plan:
    terms = scenario.terms
    if terms is None or plan.gpu_hours is None or plan.gpu_hours_range is None:
        return plan
    gpus = plan.tp * plan.pp * plan.replicas
    per_gpu_hour = terms.rate * terms.charged_gpus(gpus) / gpus
    low, high = plan.gpu_hours_range
    needs = job_needs(scenario, plan.tp * plan.pp, plan.replicas, plan.nodes)
    working_minutes = terms.most_minutes - needs.load_minutes  # each job loads the model again
    jobs = None
    if working_minutes > 0:
        jobs = max(1, math.ceil(60 * plan.gpu_hours / gpus / working_minutes))
    return replace(
        plan,
        cost=per_gpu_hour * plan.gpu_hours,
        cost_range=(per_gpu_hour * low, per_gpu_hour * high),
        cost_unit=terms.unit,
        jobs=jobs,
        job_minutes=terms.most_minutes,
    )


def notes(scenario: Scenario, plan: Plan) -> Iterator[str]:
    """How the bill follows from the GPU-hours, where the two differ."""
    terms = scenario.terms
    if terms is None or plan.cost is None:
        return
    gpus = plan.tp * plan.pp * plan.replicas
    charged = terms.charged_gpus(gpus)
    if terms.rate != 1:
        yield f"The site bills one of these GPUs for an hour as {terms.rate:g} {terms.unit}."
    if charged > gpus:
        yield f"The site charges for whole nodes, so the bill is for {charged} GPUs."
