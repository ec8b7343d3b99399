"""Will it fit? Arithmetic on a model's config: no weights are read, and torch is never imported."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from shardlab import InputError, gpu_specs, models
from shardlab.gpu_specs import GPUS, GpuSpec, gpu
from shardlab.memory import layout, weights_only, workloads
from shardlab.memory.load import from_user
from shardlab.memory.result import Plan
from shardlab.memory.scenario import SiteChoice
from shardlab.models import describe, traits
from shardlab.models.built_in import MODELS
from shardlab.models.shape import Shape
from shardlab.vllm import engine_options, release_choice, revision_flag, user_flags
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.user_flags import (
    ADDRESS_FLAGS,
    JOB_FLAGS,
    LAYOUT_FLAGS,
    NOT_A_VLLM_FLAG,
    SECRET_FLAGS,
)

__all__ = ["GPUS", "MODELS", "GpuSpec", "Plan", "Shape", "describe", "gpu", "plan"]

if TYPE_CHECKING:
    from shardlab.sites.keys import Site


def _site(name: str | None, gpu: str | None) -> "Site | None":
    """A GPU that is named is planned by itself, so that a lesson prints the same at any site."""
    if gpu and not name:
        return None
    from shardlab import sites  # slow to import, and most plans need no site

    return sites.chosen(name)


def _with_options(site: "Site | None", changes: dict[str, object]) -> "Site | None":
    if site is None:
        if changes["partition"] or changes["account"]:
            raise InputError("--partition and --account are for a site. Add --site NAME.")
        return None
    from shardlab.sites import overrides

    return overrides.with_options(site, changes)


def _site_choice(
    as_filed: "Site", site: "Site", given: dict[str, object], options: EngineOptions
) -> SiteChoice:
    """`given` holds the values of the options that `shardlab script` must get again."""
    from shardlab.sites import gpu_keys, time_limits

    words = []
    for name, value in given.items():
        if value:
            words += [f"--{name.replace('_', '-')}", str(value)]
    return SiteChoice(
        options=tuple(words),
        flags=tuple(replace(options, enable_expert_parallel=None).flags()),  # it has its own option
        practice=site.practice,
        lacks_account=not site.account and not site.practice,
        minutes=time_limits.minutes(site.time),
        most_minutes=time_limits.minutes(site.max_time) if site.max_time else math.inf,
        most_gpus=site.max_gpus or math.inf,
        gpus_per_node=site.gpus_per_node,
        cpus_per_gpu=site.cpus_per_gpu,
        memory_gib_per_gpu=site.memory_gb_per_gpu,
        notes=tuple(gpu_keys.notes_on_gpu(as_filed, site)),
    )


def _options_from_flags(flags: Sequence[str], engine: str) -> EngineOptions:
    if flags and engine != "vllm":
        raise InputError("The flags after -- are vLLM's. Leave them out, or use --engine vllm.")
    reasons = {
        SECRET_FLAGS: "The plan prints its flags, so give a secret in a variable instead.",
        JOB_FLAGS: NOT_A_VLLM_FLAG,
        ADDRESS_FLAGS: "The plan's command listens on a private socket.",
        LAYOUT_FLAGS: "Give the layout before the two dashes: --tp, --pp, --replicas, --gpus.",
    }
    for names, reason in reasons.items():
        user_flags.refuse(flags, names, reason)
    return user_flags.with_flags(EngineOptions(), flags)


def _at_site(
    workload: workloads.Workload, site: "Site", choice: SiteChoice | None
) -> workloads.Workload:
    from shardlab.memory import site_terms

    workload = workload.with_terms(site_terms.terms(site))
    return workload.with_site(choice) if choice else workload


def _with_site_flags(options: EngineOptions, site: "Site") -> EngineOptions:
    user_flags.refuse(site.vllm_flags, SECRET_FLAGS, "A secret must not be in a site file.")
    return options.over(user_flags.with_flags(EngineOptions(), site.vllm_flags))


def _without_gpu(site: "Site | None") -> str:
    if site and site.partition and not site.practice:
        return (
            f"The site names no GPU for the partition {site.partition}. "
            "Give --gpu, such as A100-40GB, or the key gpu in the site file."
        )
    return "Say what to plan for: a GPU with --gpu, such as A100-40GB, or a --site that names one."


def _release(model: models.Model, asked: str | None, site: "Site | None") -> str | None:
    architectures = traits.of(model).architectures
    if site is None:
        return release_choice.release_for(architectures, asked or None, is_fixed=False)
    from shardlab.sites import vllm_release

    return vllm_release.release_of(vllm_release.with_release(site, asked, architectures))


def _assumed_node_size(engine: str, tp: int | None, pp: int | None, gpus: int | None) -> int:
    """Large enough for what must be inside one node."""
    inside_a_node = tp if engine == "vllm" else gpus or pp
    return max(workloads.USUAL_GPUS_PER_NODE, inside_a_node or 1)


def _chosen_layout(
    workload: workloads.Workload,
    tp: int | None,
    pp: int | None,
    gpus: int | None,
    replicas: int | None,
) -> layout.Layout:
    if replicas and replicas > 1:
        return layout.with_replicas(workload, replicas, tp, pp, gpus)
    # transformers has no replicas of its own: its plan is for one `from_pretrained` call.
    if tp or pp or replicas or workload.engine != "vllm":
        return layout.one_engine(workload, tp, pp, gpus)
    by_speed = layout.fastest(workload, gpus)
    if by_speed:
        return by_speed
    return layout.fill_gpus(workload, gpus) if gpus else layout.one_engine(workload)


def plan(
    model: str | os.PathLike[str],
    gpu: str | None = None,
    *,
    site: str | None = None,
    partition: str | None = None,
    account: str | None = None,
    gpu_memory: float | None = None,
    tp: int | None = None,
    pp: int | None = None,
    gpus: int | None = None,
    gpus_per_node: int | None = None,
    engine: str = "vllm",
    engine_version: str | None = None,
    quantization: str | None = None,
    dtype: str = "auto",
    kv_cache_dtype: str = "auto",
    max_model_len: int | None = None,
    gpu_memory_utilization: float | None = None,
    replicas: int | None = None,
    expert_parallel: bool = False,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    concurrency: int | None = None,
    rows: int | None = None,
    flags: Sequence[str] = (),
) -> Plan:
    """Plan `model` on GPUs of one kind. The arguments are the options of `shardlab plan`.

    `gpu_memory` is in GiB. With neither `gpu` nor `site`, the site is $SHARDLAB_SITE.
    `flags` are those of `vllm serve`.
    """
    workloads.check_counts(tp=tp, pp=pp, gpus=gpus, gpus_per_node=gpus_per_node, replicas=replicas)
    load = from_user(input_tokens, output_tokens, concurrency, rows)
    if load and engine == "transformers":
        raise InputError(
            "The speed estimate is for vLLM. Leave --engine out, or leave the lengths out."
        )
    options = engine_options.options_from_user(
        max_model_len=max_model_len,
        dtype=dtype,
        quantization=quantization,
        kv_cache_dtype=kv_cache_dtype,
        gpu_memory_utilization=gpu_memory_utilization,
        expert_parallel=expert_parallel,
    ).over(_options_from_flags(flags, engine))
    if engine == "transformers" and options.kv_cache_dtype:
        raise InputError("--kv-cache-dtype is vLLM's. Leave it out, or use --engine vllm.")

    changes: dict[str, object] = {"gpu": gpu, "gpu_memory": gpu_memory}
    changes |= {"partition": partition, "account": account}
    as_filed = _site(site, gpu)
    cluster = _with_options(as_filed, changes)
    site_choice = None
    if as_filed and cluster and engine == "vllm":
        site = site or os.environ.get("SHARDLAB_SITE")
        given = {"site": site, **changes, "engine_version": engine_version}
        site_choice = _site_choice(as_filed, cluster, given, options)
        options = _with_site_flags(options, cluster)
    if cluster:
        gpu = cluster.gpu
        gpu_memory = cluster.gpu_memory
        gpus_per_node = gpus_per_node or cluster.gpus_per_node
    if not gpu:
        raise InputError(_without_gpu(cluster))

    resolved = models.resolve(model, revision_flag.one_revision(options, None))
    if engine == "vllm":
        engine_version = _release(resolved, engine_version, cluster)
    workload = workloads.workload(
        resolved,
        gpu_specs.named_gpu(gpu, gpu_memory),
        options,
        gpus_per_node or _assumed_node_size(engine, tp, pp, gpus),
        engine,
        engine_version,
    )
    if workload.shape_error:
        return weights_only.plan(workload, tp, pp, gpus, replicas)
    if cluster:
        workload = _at_site(workload, cluster, site_choice)
    if load:
        workload = workload.with_load(load)
    layout = _chosen_layout(workload, tp, pp, gpus, replicas)
    assert layout.plan  # the GPU and the shape are both known
    return layout.plan
