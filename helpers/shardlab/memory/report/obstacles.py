"""Why an engine would refuse a layout, however much memory there is."""

from collections.abc import Iterator

from shardlab.memory.fit import Fit, kernels, overhead, runner
from shardlab.memory.inputs.site import SiteValues
from shardlab.memory.layout.nodes import EACH_IN_ONE_NODE
from shardlab.memory.shape import NO_FLOAT16, too_old
from shardlab.memory.weights.formats import NOT_MADE_WHILE_LOADING
from shardlab.plumbing.units import GIB

_MOST_DEVICE_MAP_GPUS = 8


def _obstacles_from_vllm_0_32(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    if workload.shape.family == "qwen":
        yield "vLLM last ran first-generation Qwen models in 0.23."
    outside_share = (1 - workload.share) * workload.gpu.memory_gib * GIB
    is_default = workload.share == 1 and not workload.options.gpu_memory_utilization
    is_only_a_cap = is_default or runner.has_growing_cache(workload)
    if outside_share < overhead.CUDA_CONTEXT and not is_only_a_cap:
        yield (
            "vLLM wants its whole share free after CUDA has taken half a GiB. "
            "Lower --gpu-memory-utilization."
        )
    nodes = fit.nodes_of_a_replica
    if fit.tp * fit.pp % nodes:
        yield f"vLLM needs the same number of GPUs on each of the {nodes} nodes. Change --gpus."


def _obstacles_of_hybrid(fit: Fit) -> Iterator[str]:
    asked = fit.workload.options.max_num_seqs
    if not asked or fit.workload.options.enforce_eager or fit.requests < 1:
        return
    blocks = fit.state_blocks()
    if asked > blocks:
        yield (
            f"This model needs a block of recurrent state for each of --max-num-seqs {asked}, "
            f"and the cache has {blocks}. Lower that flag, or leave it to the plan."
        )


def _obstacles_of_spread_experts(fit: Fit) -> Iterator[str]:
    if fit.tp * fit.pp > fit.workload.gpus_per_node:
        yield (
            "A replica that shares its experts must stay inside one node. "
            "Use more replicas, with fewer GPUs each."
        )
    elif fit.replicas % fit.nodes:
        yield (
            f"{fit.replicas} replicas cannot be divided evenly among {fit.nodes} nodes. "
            "Change --replicas or --gpus-per-node."
        )


def _obstacles_of_vllm(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    shape = workload.shape
    gpu = workload.gpu
    problem = too_old(shape, workload.version)
    if problem:
        yield problem
    if shape.is_hybrid:
        yield from _obstacles_of_hybrid(fit)
    if workload.spreads_experts and fit.replicas > 1:
        yield from _obstacles_of_spread_experts(fit)
    if workload.version >= (0, 32):
        yield from _obstacles_from_vllm_0_32(fit)
    if workload.context > shape.max_context and "hf-overrides" not in workload.options.uncounted:
        yield (
            f"The config allows {shape.max_context:,} tokens; "
            "the model card may say how to get more."
        )
    if workload.weights.dtype == "bfloat16" and not gpu.native_bf16:
        yield f"The {gpu.name} has no bfloat16, and vLLM refuses it there. Leave --dtype out."
    if workload.weights.dtype == "float16" and shape.family in NO_FLOAT16:
        yield "vLLM refuses float16 for this model, which overflows it. Leave --dtype out."


def _obstacles_of_site(fit: Fit, site: SiteValues) -> Iterator[str]:
    gpus = fit.gpus
    if gpus > site.most_gpus:
        yield (
            f"This takes {gpus} GPUs, and the site file allows {site.most_gpus}. "
            "Choose a smaller model, a shorter --max-model-len, or fewer --gpus."
        )
    node_gpus = min(site.gpus_per_node, fit.workload.gpus_per_node)
    if fit.replicas > 1 and fit.tp * fit.pp > node_gpus:
        yield f"{EACH_IN_ONE_NODE} Plan one replica, and submit its job several times."
    if gpus > fit.nodes * site.gpus_per_node:
        yield f"The site's nodes have {site.gpus_per_node} GPUs each. Lower --gpus-per-node."


def obstacles_of(fit: Fit) -> Iterator[str]:
    workload = fit.workload
    yield from kernels.obstacles(workload)
    if workload.shape.quantization.get("imagined"):
        yield NOT_MADE_WHILE_LOADING
    if workload.script_site:
        yield from _obstacles_of_site(fit, workload.script_site)
    if workload.engine == "vllm":
        yield from _obstacles_of_vllm(fit)
    elif fit.pp > min(_MOST_DEVICE_MAP_GPUS, workload.gpus_per_node):
        yield (
            f"device_map cannot leave one node, so all {fit.pp} GPUs must be in one. "
            "vLLM can span nodes."
        )
