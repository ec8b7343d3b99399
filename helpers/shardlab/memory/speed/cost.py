"""The GPU-hours for a load's rows, their price at a site, and the jobs that they take."""

import math

from shardlab.memory.fit import Fit
from shardlab.memory.inputs.site import SiteValues
from shardlab.memory.layout.needs import needs_of
from shardlab.memory.speed.timing import Speed

_SECONDS_PER_HOUR = 3600


def gpu_hours(speed: Speed, rows: int) -> float:
    """On all GPUs, without the start."""
    fit = speed.work.fit
    hours = rows * speed.work.load.output_tokens / speed.total_tokens_per_s / _SECONDS_PER_HOUR
    return hours * fit.tp * fit.pp * fit.replicas


def charged_gpus(site: SiteValues | None, gpus: int) -> int:
    """With the idle ones, where the site charges for whole nodes."""
    least = site.least_charged_gpus if site else 1
    return least * math.ceil(gpus / least)


def billed_gpus(fit: Fit) -> int:
    """The GPUs that are paid for. A plan's replicas may leave some idle on each of its nodes."""
    site = fit.workload.site
    return max(charged_gpus(site, fit.gpus), fit.nodes * charged_gpus(site, 1))


def price_of_a_gpu_hour(fit: Fit, site: SiteValues) -> float:
    return site.rate * billed_gpus(fit) / fit.gpus


def jobs(fit: Fit, site: SiteValues, gpu_hours: float) -> int | None:
    """None if loading alone takes the time limit. Each job loads the model again."""
    working_minutes = site.longest_job_minutes - needs_of(fit).load_minutes
    if working_minutes <= 0:
        return None
    return max(1, math.ceil(60 * gpu_hours / fit.gpus / working_minutes))
