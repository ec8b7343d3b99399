"""Will it fit? Arithmetic on a model's config: no weights are read, and torch is never imported.

A model goes one way through these stages. Each imports only those before it.

    inputs/           the load of requests, and a site's plain values
    shape.py          1. the model's sizes, as the engine loads it
    weights/, cache/  2. their bytes; workloads.py holds them, with the GPU and the options
    fit/              3. lesson 01's sum, for one layout
    layout/           4. TP, PP, replicas and nodes
    speed/            5. tokens a second, GPU-hours and the bill
    report/           6. the plan, with its notes, its command and its text

choose.py leads a workload through them, and from_site.py reads a site for them.
"""

import os
from collections.abc import Sequence

from shardlab import InputError, gpu_specs, models
from shardlab.gpu_specs import GPUS, GpuSpec, gpu
from shardlab.memory import choose, workloads
from shardlab.memory.inputs.load import from_user
from shardlab.memory.report import weights_only
from shardlab.memory.report.plan import Plan
from shardlab.models import describe, traits
from shardlab.models.built_in import MODELS
from shardlab.models.shape import Shape
from shardlab.plumbing.arguments import reads_arguments
from shardlab.plumbing.options import check_counts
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


def _without_a_site(
    model: str | os.PathLike[str],
    gpu: GpuSpec,
    options: EngineOptions,
    gpus_per_node: int,
    engine: str,
    release: str | None,
) -> workloads.Workload:
    resolved = models.resolve(model, revision_flag.one_revision(options, None))
    if engine == "vllm":
        architectures = traits.of(resolved).architectures
        release = release_choice.release_for(architectures, release or None, is_fixed=False)
    return workloads.workload(resolved, gpu, options, gpus_per_node, engine, release)


def _assumed_node_size(engine: str, tp: int | None, pp: int | None, gpus: int | None) -> int:
    """Large enough for what must be inside one node."""
    inside_a_node = tp if engine == "vllm" else gpus or pp
    return max(workloads.USUAL_GPUS_PER_NODE, inside_a_node or 1)


def _chosen_layout(
    workload: workloads.Counted,
    tp: int | None,
    pp: int | None,
    gpus: int | None,
    replicas: int | None,
) -> choose.Layout:
    if replicas and replicas > 1:
        return choose.with_replicas(workload, replicas, tp, pp, gpus)
    # transformers has no replicas of its own: its plan is for one `from_pretrained` call.
    if tp or pp or replicas or workload.engine != "vllm":
        return choose.one_engine(workload, tp, pp, gpus)
    by_speed = choose.fastest(workload, gpus)
    if by_speed:
        return by_speed
    return choose.fill_gpus(workload, gpus) if gpus else choose.one_engine(workload)


@reads_arguments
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
    """Work out whether a model fits on GPUs of one kind, in which layout, and how fast it is.

    The arguments are the options of `shardlab plan`. With none of `tp`, `pp`, `gpus` and
    `replicas`, the plan is for the fewest GPUs that fit, or, given `input_tokens` and
    `output_tokens` (the two lengths) and no `concurrency`, for the fewest GPU-hours.

    Args:
        model: A model's folder or its config.json, a name from `MODELS`, or a Hub id.
        gpu: A GPU's name, such as "L4" or "A100-40GB". By default, the site's GPU.
        site: A cluster, by a name that `shardlab site` lists or by its site file. That gives the
            GPU, the nodes and vLLM's flags. With neither `gpu` nor `site`, it is $SHARDLAB_SITE.
        partition: The Slurm partition for the site's job, in place of the site's own.
        account: The Slurm account for the site's job, in place of the site's own.
        gpu_memory: The GPU's visible memory in GiB. By default, the usual for that GPU.
        tp: The tensor-parallel size: the GPUs among which each layer is divided.
        pp: The pipeline-parallel size: the stages among which the layers are dealt out.
        gpus: The GPUs in all. Those that one copy does not need go to replicas.
        gpus_per_node: By default the site's, or else 4, or more if the layout needs that.
        engine: "vllm" or "transformers".
        engine_version: The engine's release, such as "0.19.1". By default the site's, or else the
            course's, or a newer one that the model needs.
        quantization: "nf4", "int8" or "fp8" while loading, or "awq" or "gptq" for such a
            checkpoint. By default, the checkpoint's own format.
        dtype: "bfloat16", "float16" or "float32". "auto" is the engine's choice for this GPU.
        kv_cache_dtype: The cache's number type in vLLM, such as "fp8". "auto" is vLLM's choice,
            which is usually `dtype`.
        max_model_len: The most tokens of one request's prompt and answer. By default the model's
            longest; with the two lengths, ample room for them; and at most 4,096 for transformers.
        gpu_memory_utilization: The share of each GPU that the engine may use, above 0 and at
            most 1. By default, the engine's own.
        replicas: The copies of the model. vLLM spreads a mixture's experts over all of them.
        expert_parallel: Give each GPU whole experts, and not a part of every expert.
        input_tokens: The mean length of a prompt. With `output_tokens`, it adds a speed.
        output_tokens: The mean length of an answer, with any thinking.
        concurrency: The requests at the same time, over all replicas. By default, as many as
            possible.
        rows: The number of prompts, for which the plan gives GPU-hours.
        flags: Further flags of `vllm serve`, such as `["--max-num-seqs", "64"]`.

    Returns:
        The plan, also for a model that does not fit. Its `verdict` is "fits", "tight",
        "cache-too-small", "does-not-fit" or "cache-not-counted". `can_start` says whether the
        engine accepts it.

    Raises:
        InputError: A name is unknown, or the options do not go together.
    """
    check_counts(tp=tp, pp=pp, gpus=gpus, gpus_per_node=gpus_per_node, replicas=replicas)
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

    if site or not gpu:  # a GPU that is named alone has no site, so lessons print the same anywhere
        from shardlab.memory import from_site  # slow to import

        changes = {"gpu": gpu, "gpu_memory": gpu_memory, "partition": partition, "account": account}
        workload = from_site.workload(
            model, site, changes, options, gpus_per_node, engine, engine_version
        )
    elif partition or account:
        raise InputError("--partition and --account are for a site. Add --site NAME.")
    else:
        spec = gpu_specs.named_gpu(gpu, gpu_memory)
        node_gpus = gpus_per_node or _assumed_node_size(engine, tp, pp, gpus)
        workload = _without_a_site(model, spec, options, node_gpus, engine, engine_version)

    if not isinstance(workload, workloads.Counted):
        return weights_only.plan(workload, tp, pp, gpus, replicas)
    if load:
        workload = workload.with_load(load)
    layout = _chosen_layout(workload, tp, pp, gpus, replicas)
    assert layout.plan  # the GPU and the shape are both known
    return layout.plan
