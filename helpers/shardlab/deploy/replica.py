"""One replica: its pods, their GPUs, and the model as a pod names it."""

import os
from dataclasses import dataclass
from pathlib import Path

from shardlab import InputError, gpu_specs
from shardlab.memory import workloads
from shardlab.memory.choose import Layout, one_engine
from shardlab.memory.layout.search import narrowest_tp
from shardlab.memory.workloads import Workload
from shardlab.models import Model, traits
from shardlab.vllm.engine_options import EngineOptions

STORE = "/models"  # where the pods mount the PVC
USUAL_NODE_GPUS = 4
LARGEST_NODE_GPUS = 8
SHORTEST_CONTEXT = 2048  # a context shorter than this is never chosen unasked
TYPICAL_TOKENS = 4096
MOST_CONCURRENCY = 64  # more may fit, but each answer slows down
UNPLANNED_CONCURRENCY = 16


@dataclass(frozen=True)
class Replica:
    model: str  # as the pod names it
    layout: Layout
    pods: int
    warnings: tuple[str, ...]

    @property
    def gpus_per_pod(self) -> int:
        return self.layout.gpus // self.pods

    @property
    def concurrency(self) -> int:
        """As many conversations of a typical length as the cache holds."""
        plan = self.layout.plan
        if plan is None:
            return UNPLANNED_CONCURRENCY
        conversations = plan.kv_tokens // min(plan.max_model_len, TYPICAL_TOKENS)
        return max(1, min(MOST_CONCURRENCY, conversations))


def _name_in_pod(model: Model) -> tuple[str, list[str]]:
    """What the pod's vLLM is given, and a warning if the user must copy files for it."""
    if model.lacks_owner:
        raise model.not_found()
    if model.hub_id:
        return model.hub_id, []
    if model.folder:
        folder = Path(os.path.normpath(model.folder.absolute()))  # a link keeps its own name
        in_pod = str(folder) if folder.is_relative_to(STORE) else f"{STORE}/{folder.name}"
        warning = (
            f"A pod cannot see your files. Copy the model onto the PVC, to appear as {in_pod}."
        )
        return in_pod, [warning]
    if model.name.startswith(f"{STORE}/"):
        return model.name, []
    raise InputError(
        f"{model.typed[:100]!r} is no model. "
        f"Give a Hub id (owner/name), a folder, or a path under {STORE}."
    )


def revision_in_pod(model: Model) -> str | None:
    """A pod downloads a cached folder again by its Hub id, and must get the same commit."""
    if model.hub_id is None:
        return None
    return model.commit or model.revision


def _assumed_node_gpus(tp: int | None, pp: int | None, pods: int | None) -> int:
    gpus_per_pod = tp or 1
    if pods:
        gpus_per_pod = gpus_per_pod * (pp or 1) // pods
    return USUAL_NODE_GPUS if gpus_per_pod <= USUAL_NODE_GPUS else LARGEST_NODE_GPUS


def _layout(workload: Workload, tp: int | None, pp: int | None) -> tuple[Layout, list[str]]:
    """With a fixed layout and no context asked for, take the longest context that fits."""
    if pp and not tp:
        tp = narrowest_tp(workload, pp)
    layout = one_engine(workload, tp, pp)
    plan = layout.plan
    if workload.gpu and workload.shape_error:
        return layout, [f"Not planned, so it may not fit: {workload.shape_error}"]
    if plan is None:
        return layout, ["Not planned, so it may not fit. Say which GPU with --gpu."]
    may_shorten = tp and workload.options.max_model_len is None
    if not may_shorten or not SHORTEST_CONTEXT <= plan.longest_context < plan.max_model_len:
        return layout, []
    warning = (
        f"The model's {plan.max_model_len:,} tokens do not fit this layout, "
        f"so --max-model-len is {plan.longest_context}."
    )
    return one_engine(workload.with_context(plan.longest_context), tp, pp), [warning]


def _check_pods(layout: Layout, pods: int, node_gpus: int) -> None:
    if layout.pp % pods:
        raise InputError(
            f"{layout.pp} pipeline stages cannot be divided evenly among {pods} pods. "
            "Change --pp or --pods."
        )
    if layout.gpus // pods > node_gpus:
        raise InputError(
            f"One pod would need {layout.gpus // pods} GPUs, and a node has {node_gpus}. "
            "If yours have more, give --gpus-per-node. "
            "Otherwise shorten --max-model-len, or use several pods, with --format lws or runai."
        )


def size(
    model: Model,
    gpu: gpu_specs.GpuSpec | None,
    options: EngineOptions,
    release: str,
    *,
    tp: int | None,
    pp: int | None,
    pods: int | None,
    gpus_per_node: int | None,
) -> Replica:
    """Without `pods`, a given `pp` means a pod for each stage."""
    name, model_warnings = _name_in_pod(model)
    if pods and pods > 1 and not pp:
        pp = pods
    node_gpus = gpus_per_node or _assumed_node_gpus(tp, pp, pods)
    if tp and tp > node_gpus:
        raise InputError(
            f"--tp {tp} is more than a node's {node_gpus} GPUs. "
            "Add stages with --pp, or give --gpus-per-node."
        )

    # Without a GPU there is no plan, so a gated model is fine: only the pod needs access to it.
    workload = workloads.workload(model, gpu, options, node_gpus, release=release)
    if gpu and workload.shape_error and not traits.of(model).is_embedding_model:
        raise InputError(
            f"{workload.shape_error} To go on without a plan, give --tp in place of --gpu."
        )
    layout, layout_warnings = _layout(workload, tp, pp)
    pods = pods or pp or layout.nodes
    _check_pods(layout, pods, node_gpus)
    notes = model.notes if layout.plan else []
    return Replica(name, layout, pods, (*model_warnings, *notes, *layout_warnings))
