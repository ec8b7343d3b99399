"""From a site file to the planner's plain values. No other file of the planner reads a site."""

import math
import os
from dataclasses import replace
from typing import Any

from shardlab import InputError, gpu_specs, models, sites
from shardlab.memory import workloads
from shardlab.memory.inputs.site import Network, SiteValues
from shardlab.models import traits
from shardlab.sites import billing, gpu_keys, overrides, vllm_release
from shardlab.sites.keys import Site
from shardlab.sites.time_limits import minutes
from shardlab.vllm import revision_flag, user_flags
from shardlab.vllm.engine_options import EngineOptions


def values(site: Site) -> SiteValues:
    return SiteValues(
        network=Network(site.network_gbit, site.rdma),
        practice=site.practice,
        lacks_account=not site.account and not site.practice,
        gpus_per_node=site.gpus_per_node,
        cpus_per_gpu=site.cpus_per_gpu,
        memory_gib_per_gpu=site.memory_gb_per_gpu,
        minutes=minutes(site.time),
        most_minutes=minutes(site.max_time) if site.max_time else math.inf,
        most_gpus=site.max_gpus or math.inf,
        least_charged_gpus=site.gpus_per_node if billing.charges_whole_nodes(site) else 1,
        unit=site.billing_unit,
        rate=site.billing_rate,
    )


def _values_for_script(
    as_filed: Site, site: Site, given: dict[str, Any], options: EngineOptions
) -> SiteValues:
    """`given` holds the values of the options that `shardlab script` must get again."""
    words = []
    for name, value in given.items():
        if value:
            words += [f"--{name.replace('_', '-')}", str(value)]
    flags = replace(options, enable_expert_parallel=None).flags()  # that has its own option
    return replace(
        values(site),
        script_options=tuple(words),
        script_flags=tuple(flags),
        notes=tuple(gpu_keys.notes_on_gpu(as_filed, site)),
    )


def _with_site_flags(options: EngineOptions, site: Site) -> EngineOptions:
    reason = "A secret must not be in a site file."
    user_flags.refuse(site.vllm_flags, user_flags.SECRET_FLAGS, reason)
    return options.over(user_flags.with_flags(EngineOptions(), site.vllm_flags))


def _without_gpu(site: Site) -> str:
    if site.partition and not site.practice:
        return (
            f"The site names no GPU for the partition {site.partition}. "
            "Give --gpu, such as A100-40GB, or the key gpu in the site file."
        )
    return "Say what to plan for: a GPU with --gpu, such as A100-40GB, or a --site that names one."


def workload(
    model: str | os.PathLike[str],
    name: str | None,
    changes: dict[str, Any],
    options: EngineOptions,
    gpus_per_node: int | None,
    engine: str,
    release: str | None,
) -> workloads.Workload:
    """For `shardlab plan` at the site of this name. `changes` replace some of its keys."""
    as_filed = sites.chosen(name)
    site = overrides.with_options(as_filed, changes)
    plain = values(site)
    if engine == "vllm":
        name = name or os.environ.get("SHARDLAB_SITE")
        given = {"site": name, **changes, "engine_version": release}
        plain = _values_for_script(as_filed, site, given, options)
        options = _with_site_flags(options, site)
    if not site.gpu:
        raise InputError(_without_gpu(site))

    resolved = models.resolve(model, revision_flag.one_revision(options, None))
    if engine == "vllm":
        architectures = traits.of(resolved).architectures
        release = vllm_release.release_of(vllm_release.with_release(site, release, architectures))
    gpu = gpu_specs.named_gpu(site.gpu, site.gpu_memory)
    node_gpus = gpus_per_node or site.gpus_per_node
    return workloads.workload(resolved, gpu, options, node_gpus, engine, release, site=plain)
