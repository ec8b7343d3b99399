"""From a model, a site and some options to one job: its layout, its cost and notes on it."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardlab import InputError, models, sites
from shardlab.memory import from_site, workloads
from shardlab.memory.choose import Layout, fill_nodes, for_rows
from shardlab.memory.inputs.load import Load
from shardlab.memory.layout.nodes import notes_on_nodes
from shardlab.memory.report.notes import uncounted_notes
from shardlab.memory.report.plan import plan_text, split_text
from shardlab.memory.workloads import Workload
from shardlab.models import traits
from shardlab.plumbing.options import check_counts
from shardlab.plumbing.units import with_unit
from shardlab.sites import billing, gpu_keys, overrides, time_limits, vllm_release
from shardlab.sites.billing import Cost
from shardlab.sites.keys import GPU_HOURS, Site
from shardlab.vllm import (
    architectures,
    engine_options,
    release_choice,
    releases,
    revision_flag,
    user_flags,
)
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.user_flags import (
    ADDRESS_FLAGS,
    JOB_FLAGS,
    LAYOUT_FLAGS,
    NOT_A_VLLM_FLAG,
    SECRET_FLAGS,
)

BACKENDS = ("native", "ray")
MOST_IDLE_MINUTES = 1e6
SHORTEST_USEFUL_MINUTES = 10
MOST_PARAMETERS_WITHOUT_A_PLAN = 15e9  # in 16 bits, they leave room on a GPU of 40 GB


@dataclass(frozen=True)
class Launch:
    site: Site
    model: str
    backend: str
    layout: Layout
    flags: tuple[str, ...]
    idle_s: int
    notes: tuple[str, ...] = ()
    revision: str | None = None  # `flags` have it too
    oldest_vllm: str = ""  # the oldest release that has the model and the flags

    @property
    def cost(self) -> Cost:
        return billing.cost(self.site, self.layout.nodes, self.layout.gpus_per_node)

    @property
    def gpu_hours(self) -> float:
        """What the job costs if it runs to its time limit."""
        return self.cost.gpu_hours

    @property
    def certain_failure(self) -> str:
        """Why the job would fail after its wait in the queue, or empty text."""
        plan = self.layout.plan
        if plan and not plan.can_start:
            return "By the plan above, this job would fail after its wait in the queue."
        if self.layout.lacks_trust:
            return "Without --trust-remote-code, this job would fail after its wait in the queue."
        return ""

    @property
    def doubts(self) -> str:
        """The notes on the job, and its plan unless the model simply fits."""
        lines = [f"Note: {note}\n" for note in self.notes]
        plan = self.layout.plan
        if plan and (plan.verdict != "fits" or not plan.can_start):
            lines.append(f"{plan_text(plan, with_command=False)}\n\n")
        return "".join(lines)

    def _cost_sentences(self) -> str:
        if self.site.practice:
            return "It costs nothing."
        cost = self.cost
        text = f"At most {_quantity(cost.gpu_hours, GPU_HOURS)}"
        if cost.pays_for_idle_gpus:
            text += ", as whole nodes are charged"
        if cost.unit != GPU_HOURS:
            text += f". The site bills that as {_quantity(cost.amount, cost.unit)}"
        return f"{text}."

    def __str__(self) -> str:
        layout = self.layout
        nodes = with_unit(layout.nodes, "nodes")
        expert_parallel = bool(layout.options.enable_expert_parallel)
        split = split_text(layout.tp, layout.pp, layout.replicas, expert_parallel)
        gpus = f"{layout.gpus_per_node} {self.site.gpu or 'GPU'}"
        if self.site.gpu_memory:
            gpus += f" with {self.site.gpu_memory:g} GiB"
        time = self.site.time
        if time.isdecimal():  # Slurm reads a bare number as minutes
            time = with_unit(int(time), "minutes")
        return f"{nodes} x {gpus} ({split}) for {time}. {self._cost_sentences()}"


def _quantity(amount: float, unit: str) -> str:
    number = f"{amount:,.0f}" if amount >= 1000 else f"{amount:,.4g}"  # and never 1.2e+04
    return with_unit(number, unit)


def _check_options(backend: str, replicas: int, idle_minutes: float) -> None:
    if backend not in BACKENDS:
        raise InputError(f"--backend {backend} is unknown. Use native or ray.")
    if replicas > 1 and backend == "ray":
        raise InputError("--replicas uses vLLM's own way across nodes. Leave out --backend ray.")
    if not 0 <= idle_minutes < MOST_IDLE_MINUTES:
        raise InputError("--idle-minutes must be a number of minutes, or 0 for never.")


def _options_from_flags(site: Site, flags: Sequence[str]) -> EngineOptions:
    """The site's flags and then the user's. Those that the job script sets itself are refused."""
    reasons = {
        ("api-key",): "The server is private without a key; to let others in, use shardlab share.",
        SECRET_FLAGS: "A token must not be in a script. Download first; the job runs offline.",
        JOB_FLAGS: NOT_A_VLLM_FLAG,
        ADDRESS_FLAGS: "The server listens on a private socket; see shardlab tunnel.",
        LAYOUT_FLAGS: "The layout comes from --nodes, --gpus-per-node, --tp, --replicas and "
        "--backend, given before the two dashes.",
    }
    for names, reason in reasons.items():
        user_flags.refuse(site.vllm_flags, names, f"It is in the site file's vllm_flags. {reason}")
        user_flags.refuse(flags, names, reason)
    defaults = engine_options.cpu_options() if site.practice else EngineOptions()
    return user_flags.with_flags(defaults, (*site.vllm_flags, *flags))


def _check_limits(site: Site, nodes: int, gpus_per_node: int) -> None:
    """Refuse a job that the site does not allow."""
    if gpus_per_node > site.gpus_per_node:
        raise InputError(
            f"--gpus-per-node is {gpus_per_node}, and the site's nodes have "
            f"{site.gpus_per_node} GPUs each. For more GPUs, give --nodes. If your nodes are "
            "larger, save `shardlab site generic` as a file, set gpus_per_node, and give --site."
        )
    gpus = nodes * gpus_per_node
    if site.max_gpus and gpus > site.max_gpus:
        raise InputError(
            f"This job takes {gpus} GPUs, and the site file allows {site.max_gpus}. "
            "Choose a smaller model, a shorter --max-model-len, or fewer --nodes or --replicas."
        )
    if site.max_time and time_limits.minutes(site.time) > time_limits.minutes(site.max_time):
        raise InputError(
            f"--time {site.time} is over the site's limit. Ask for {site.max_time} or less."
        )


def _note_on_idle_gpus(site: Site, layout: Layout) -> str:
    better = "filling each node with replicas"
    if layout.replicas == 1:
        better = f"--nodes {layout.nodes} alone"
    note = f"This site charges for whole nodes, so {better} would use all GPUs at the same cost."
    if site.shared_nodes_with and layout.gpus <= site.gpus_per_node / 2:  # Perlmutter's limit
        note += f" With {site.shared_nodes_with[0]}, you pay only for your own GPUs."
    return note


def _without_gpu(site: Site) -> str:
    if not site.partition:
        return "the site names no GPU. Give --gpu, or a --site that names one."
    return (
        f"the site names no GPU for the partition {site.partition}. "
        "Give --gpu, or the key gpu in a site file."
    )


def _refuse_to_guess(site: Site, workload: Workload, tp: int | None) -> None:
    """Without a plan, and without a number of GPUs from the user, the job would get one GPU."""
    if workload.gpu and workload.shape_error:
        raise InputError(f"{workload.shape_error}\nTo go on without a plan, give --nodes.")
    if workload.gpu or tp or site.practice or not (site.partition and workload.shape):
        return
    if workload.shape.parameters > MOST_PARAMETERS_WITHOUT_A_PLAN:
        raise InputError(
            f"This model may need several GPUs, and {_without_gpu(site)} "
            "To go on without a plan, give --nodes or --gpus-per-node."
        )


def _notes_on_layout(site: Site, workload: Workload, layout: Layout) -> Iterator[str]:
    if workload.gpu and workload.shape_error:
        yield f"Not planned, so it may not fit: {workload.shape_error}"
    if not workload.gpu and not site.practice:
        yield f"Not planned, so this layout may not fit: {_without_gpu(site)}"
    if billing.cost(site, layout.nodes, layout.gpus_per_node).pays_for_idle_gpus:
        yield _note_on_idle_gpus(site, layout)
    yield from notes_on_nodes(layout.replicas, layout.gpus, layout.nodes, site.gpus_per_node)
    if layout.replicas > 1 and workload.spreads_experts:
        yield (
            "vLLM spreads a model's experts over all its replicas. "
            "They then step together, and need less memory."
        )
    if layout.plan:
        yield from workload.model.notes
        yield from uncounted_notes(layout.options)
    yield from layout.warnings
    if layout.needs and not site.practice:
        yield from layout.needs.shortfalls(
            time_limits.minutes(site.time),
            layout.gpus_per_node * site.memory_gb_per_gpu,
            layout.gpus_per_node * site.cpus_per_gpu,
        )


def _notes_on_site(site: Site, backend: str) -> Iterator[str]:
    if backend == "ray" and site.runtime != "venv" and not site.image:
        yield (
            "vLLM's own image has no Ray. Give an --image that has, or a --venv; "
            "or use --backend native."
        )
    minutes = time_limits.minutes(site.time)
    if minutes < SHORTEST_USEFUL_MINUTES and not site.practice:
        yield (
            f"Slurm reads {site.time} as {minutes:g} minutes, which loading may take. "
            "Two hours is 02:00:00."
        )


def _only_embeds(of_model: traits.Traits, options: EngineOptions) -> bool:
    return of_model.is_embedding_model or user_flags.asks_for_pooling(options)


def _oldest_vllm(workload: Workload, layout: Layout, of_model: traits.Traits) -> str:
    by_family = workload.shape.first_vllm if workload.shape else (0, 0)
    by_architecture = releases.version_of(architectures.added_in(of_model.architectures) or "0.0")
    return release_choice.oldest_release(
        layout.options, workload.version, max(by_family, by_architecture)
    )


def prepare(
    model: str | os.PathLike[str],
    site: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    engine_version: str | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    tp: int | None = None,
    replicas: int = 1,
    backend: str = "native",
    max_model_len: int | None = None,
    dtype: str = "auto",
    quantization: str | None = None,
    kv_cache_dtype: str = "auto",
    idle_minutes: float = 0,
    flags: Sequence[str] = (),
    expert_parallel: bool = False,
    longest_request: int | None = None,
    load: Load | None = None,
    commits: Mapping[str | None, str] | None = None,
    **site_options: Any,
) -> Launch:
    """The job for the arguments of `cluster.script`. `site_options` replace the site's keys.

    With `longest_request`, a context that nobody has set is no longer than that. A revision
    that is a key of `commits` stands for that commit, and None stands for no revision.
    With `load`, a layout that nobody has set is the cheapest for that load.
    """
    check_counts(nodes=nodes, gpus_per_node=gpus_per_node, tp=tp, replicas=replicas)
    _check_options(backend, replicas, idle_minutes)
    as_filed = sites.chosen(site)
    cluster = overrides.with_options(as_filed, site_options)
    options = engine_options.options_from_user(
        max_model_len=max_model_len,
        dtype=dtype,
        quantization=quantization,
        kv_cache_dtype=kv_cache_dtype,
        expert_parallel=expert_parallel,
    ).over(_options_from_flags(cluster, flags))
    revision = revision_flag.one_revision(options, revision)
    resolved = models.resolve(model, (commits or {}).get(revision, revision))
    options = revision_flag.with_revision(options, resolved.revision)

    gpu = gpu_keys.gpu_of(cluster)
    # Only a plan is worth waiting for the Hub, which a login node may not reach.
    of_model = traits.of(resolved, ask_hub=gpu is not None or cluster.runtime != "venv")
    as_given = cluster
    cluster = vllm_release.with_release(as_given, engine_version, of_model.architectures)
    workload = workloads.workload(
        resolved,
        gpu,
        options,
        cluster.gpus_per_node,
        release=vllm_release.release_of(cluster),
        ask_hub=gpu is not None,
        site=from_site.values(cluster),
    )
    if longest_request and workload.shape and not options.max_model_len:
        workload = workload.with_context(min(longest_request, workload.shape.max_context))
    has_plan = isinstance(workload, workloads.Counted)
    if not has_plan and _only_embeds(of_model, options) and not (tp or replicas > 1):
        gpus_per_node = gpus_per_node or 1  # such models are small, and gain nothing from a split
    if not (nodes or gpus_per_node):
        _refuse_to_guess(cluster, workload, tp)
    is_open = not (nodes or gpus_per_node or tp or replicas > 1) and backend == "native"
    layout = for_rows(workload, load) if load and is_open else None
    # The practice cluster's GPUs are processes on a few cores, so it takes as few as it can.
    layout = layout or fill_nodes(
        workload, nodes, gpus_per_node, tp, replicas, whole=not cluster.practice
    )
    _check_limits(cluster, layout.nodes, layout.gpus_per_node)
    return Launch(
        site=cluster,
        model=workload.model.name,
        backend=backend,
        layout=layout,
        flags=tuple(layout.options.flags(workload.version)),
        idle_s=math.ceil(60 * idle_minutes),
        notes=(
            *_notes_on_site(cluster, backend),
            *gpu_keys.notes_on_gpu(as_filed, cluster),
            *vllm_release.notes_on_release(as_given, cluster, of_model.architectures),
            *_notes_on_layout(cluster, workload, layout),
        ),
        revision=resolved.revision,
        oldest_vllm=_oldest_vllm(workload, layout, of_model),
    )
