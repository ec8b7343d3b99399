"""What the reader of a plan should know beside its figures."""

from collections.abc import Iterator

from shardlab.memory.fit import Fit, kernels
from shardlab.memory.inputs.load import Load
from shardlab.memory.inputs.site import ASSUMED_GBIT, SiteValues
from shardlab.memory.layout import search
from shardlab.memory.speed import cost, trust
from shardlab.memory.workloads import Counted
from shardlab.models.kv_caches import KeysAndValues
from shardlab.plumbing.units import GIB
from shardlab.vllm.engine_options import EngineOptions

OWN_CODE = (
    "Loading this model runs Python code from its repository, with your rights. vLLM stops unless "
    "it gets --trust-remote-code, and we never add that. Read the model's .py files. If you trust "
    "them, add the flag to vLLM's; in shardlab's commands, that is: -- --trust-remote-code"
)
_SHARE_BESIDE_CPUS = 0.7


def _fits_one_node(workload: Counted) -> bool:
    fit = search.fit_on(workload, workload.gpus_per_node)
    return fit is not None and fit.verdict == "fits"


def _notes_on_experts(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    shape = workload.shape
    gpus = fit.ranks.of_experts
    if shape.whole_experts and shape.experts % gpus:
        yield (
            f"{shape.experts} experts do not divide evenly among {gpus} GPUs. The plan is for a "
            "GPU with one more, and the others wait for it."
        )
    if not workload.spreads_experts or fit.replicas == 1:
        return
    note = (
        f"vLLM spreads the experts over all {gpus} GPUs, so the replicas take each step together "
        "and stop together."
    )
    if fit.nodes > 1:
        note += " Every layer then sends tokens between nodes, which needs a fast network."
        if _fits_one_node(workload):
            note += " The model also fits into one node, and a job for each node would send none."
    yield note


def _network_warnings(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    if workload.network.suits_every_layer or not fit.spans_nodes:
        return
    network = f"The site's nodes are joined by {workload.network}."
    if fit.ranks.of_experts > workload.gpus_per_node:
        yield (
            f"{network} That is slow for this layout, which sends messages between nodes in every "
            "layer. Keep --tp and --replicas inside one node, and use pipeline stages across nodes."
        )
    if _fits_one_node(workload):
        yield (
            f"{network} The model also fits into one node, so a job for each node is faster than "
            "one job across nodes."
        )


def _notes_on_precision(workload: Counted) -> Iterator[str]:
    gpu = workload.gpu
    precision = workload.weights.precision
    if precision == "fp8" and not gpu.native_fp8 and not kernels.obstacles(workload):
        yield (
            f"The {gpu.name} has no FP8 arithmetic: FP8 weights save memory, "
            "but the sums are done in 16 bits."
        )
    if workload.engine == "vllm":
        return
    if precision == "mxfp4":
        unpacked_gib = workload.shape.parameters * 2 / GIB
        yield (
            f"Without the `kernels` package, transformers unpacks MXFP4 to {unpacked_gib:.0f} GiB."
        )
    if workload.weights.format and "experts" in workload.weights.format.kept:
        yield "transformers 5 does not pass experts to bitsandbytes, so they stay in 16 bits."


def _notes_on_layout(fit: Fit) -> Iterator[str]:
    nodes = fit.nodes_of_a_replica
    gpus_on_node = fit.tp * fit.pp // nodes
    if nodes > 1 and gpus_on_node % fit.tp:
        yield (
            "Tensor parallelism crosses nodes here, which is slow. "
            "Prefer TP inside a node and PP across."
        )


def _notes_on_cache(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    shape = workload.shape
    windows = [cache.window for cache in shape.caches if isinstance(cache, KeysAndValues)]
    if any(window and window < workload.context for window in windows):
        yield (
            "This count of tokens holds only at this --max-model-len. Sliding layers keep only a "
            "request's last tokens, so with a shorter context the count is lower."
        )
    if shape.is_hybrid and fit.requests >= 1 and not workload.options.max_num_seqs:
        yield (
            "Recurrent layers keep a state for every request, however short it is. vLLM starts "
            f"only if --max-num-seqs states fit, so the plan sets it to {fit.max_num_seqs}."
        )
    if shape.is_compressed:
        yield (
            "This count is vLLM's, for requests whose prompts are still being read. A request "
            "takes much less after that, so more of them can run at once."
        )
    elif workload.cache.is_fp8 and not workload.options.kv_cache_dtype:
        yield "vLLM keeps this model's KV cache in FP8, unless you give --kv-cache-dtype bfloat16."


def uncounted_notes(options: EngineOptions) -> Iterator[str]:
    for name in dict.fromkeys(options.uncounted):
        yield f"vLLM's --{name} may change the memory needed, and the plan leaves it out."


def warnings(fit: Fit) -> Iterator[str]:
    """What may stop a start although the plan allows it."""
    workload = fit.workload
    yield from workload.shape.assumptions
    yield from kernels.warnings(workload)
    if workload.gpu.name == "MI300A" and workload.share > _SHARE_BESIDE_CPUS:
        yield (
            "The MI300A shares its memory with its CPUs, and the plan counts only the GPU's use. "
            f"If the job is killed, give --gpu-memory-utilization {_SHARE_BESIDE_CPUS}."
        )
    if workload.lacks_trust:
        yield OWN_CODE
    yield from _network_warnings(fit)


def on_fit(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    yield from _notes_on_precision(workload)
    yield from _notes_on_layout(fit)
    yield from _notes_on_experts(fit)
    if workload.engine == "vllm":
        yield from _notes_on_cache(fit)
    yield from workload.model.notes
    yield from uncounted_notes(workload.options)
    yield from warnings(fit)


def on_speed(fit: Fit, load: Load) -> Iterator[str]:
    workload = fit.workload
    if workload.context < load.least_context:
        yield (
            f"vLLM refuses a request of more than {workload.context:,} tokens here, and your mean "
            f"is {load.tokens:,}. Give your longest request as --max-model-len, to see if it fits."
        )
    if trust.SEVERAL_NODES not in trust.extrapolated(fit):
        return
    network = workload.network
    if network.gbit or not network.rdma:
        note = f"The speed is for the site's {network} between nodes."
    else:
        note = (
            f"The speed assumes {ASSUMED_GBIT} Gbit/s with RDMA between nodes. A site file can "
            "give network_gbit and rdma."
        )
    if network.rdma:
        note += " If NCCL falls back to TCP, the speed can be below the range."
    yield note


def on_cost(fit: Fit, site: SiteValues) -> Iterator[str]:
    """How the bill follows from the GPU-hours, where the two differ."""
    charged = cost.billed_gpus(fit)
    if site.rate != 1:
        yield f"The site bills one of these GPUs for an hour as {site.rate:g} {site.unit}."
    if charged > fit.gpus:
        yield f"The site charges for whole nodes, so the bill is for {charged} GPUs."
