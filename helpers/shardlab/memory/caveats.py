"""What memory arithmetic does not show: why an engine would refuse a plan, and other notes."""

import math
from collections.abc import Iterator

from shardlab.memory import experts, fit, kernels, overhead, runner
from shardlab.memory.result import Plan
from shardlab.memory.scenario import NO_FLOAT16, Scenario, SiteChoice
from shardlab.models.kv_caches import KeysAndValues
from shardlab.models.shape import Shape
from shardlab.plumbing.units import GIB
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.releases import RELEASE

NOT_MADE_WHILE_LOADING = (
    "This format is not made while loading the model. Find a checkpoint in this format on the "
    "Hub, and plan that."
)
# vLLM gives all replicas one meeting address, so none of them can have a second node.
EACH_IN_ONE_NODE = "In a job with several replicas, each must fit in one node."
MOST_DEVICE_MAP_GPUS = 8
_SHARE_BESIDE_CPUS = 0.7


def _nodes_of_a_replica(scenario: Scenario, plan: Plan) -> int:
    return math.ceil(plan.tp * plan.pp / scenario.gpus_per_node)


def _obstacles_from_vllm_0_32(scenario: Scenario, plan: Plan) -> Iterator[str]:
    if scenario.shape.family == "qwen":
        yield "vLLM last ran first-generation Qwen models in 0.23."
    outside_share = (1 - scenario.utilization) * scenario.gpu.memory_gib * GIB
    is_default = scenario.utilization == 1 and not scenario.options.gpu_memory_utilization
    is_only_a_cap = is_default or runner.has_growing_cache(scenario)
    if outside_share < overhead.CUDA_CONTEXT and not is_only_a_cap:
        yield (
            "vLLM wants its whole share free after CUDA has taken half a GiB. "
            "Lower --gpu-memory-utilization."
        )
    nodes = _nodes_of_a_replica(scenario, plan)
    if plan.tp * plan.pp % nodes:
        yield f"vLLM needs the same number of GPUs on each of the {nodes} nodes. Change --gpus."


def too_old(shape: Shape, version: tuple[int, ...]) -> str | None:
    """Why this release of vLLM cannot load the model's family, or None."""
    if version >= shape.first_vllm:
        return None
    return (
        f"vLLM {version[0]}.{version[1]} is too old for this model, which needs "
        f"{shape.first_vllm[0]}.{shape.first_vllm[1]} or later. "
        f"Use an image or an environment with vLLM {RELEASE}."
    )


def _obstacles_of_hybrid(scenario: Scenario, plan: Plan) -> Iterator[str]:
    asked = scenario.options.max_num_seqs
    if not asked or scenario.options.enforce_eager or plan.requests < 1:
        return
    blocks = fit.state_blocks(scenario, plan)
    if asked > blocks:
        yield (
            f"This model needs a block of recurrent state for each of --max-num-seqs {asked}, "
            f"and the cache has {blocks}. Lower that flag, or leave it to the plan."
        )


def _obstacles_of_spread_experts(scenario: Scenario, plan: Plan) -> Iterator[str]:
    if plan.tp * plan.pp > scenario.gpus_per_node:
        yield (
            "A replica that shares its experts must stay inside one node. "
            "Use more replicas, with fewer GPUs each."
        )
    elif plan.replicas % plan.nodes:
        yield (
            f"{plan.replicas} replicas cannot be divided evenly among {plan.nodes} nodes. "
            "Change --replicas or --gpus-per-node."
        )


def _obstacles_of_vllm(scenario: Scenario, plan: Plan) -> Iterator[str]:
    shape = scenario.shape
    gpu = scenario.gpu
    problem = too_old(shape, scenario.version)
    if problem:
        yield problem
    if shape.is_hybrid:
        yield from _obstacles_of_hybrid(scenario, plan)
    if scenario.spreads_experts and plan.replicas > 1:
        yield from _obstacles_of_spread_experts(scenario, plan)
    if scenario.version >= (0, 32):
        yield from _obstacles_from_vllm_0_32(scenario, plan)
    if scenario.context > shape.max_context and "hf-overrides" not in scenario.options.uncounted:
        yield (
            f"The config allows {shape.max_context:,} tokens; "
            "the model card may say how to get more."
        )
    if scenario.dtype == "bfloat16" and not gpu.native_bf16:
        yield f"The {gpu.name} has no bfloat16, and vLLM refuses it there. Leave --dtype out."
    if scenario.dtype == "float16" and shape.family in NO_FLOAT16:
        yield "vLLM refuses float16 for this model, which overflows it. Leave --dtype out."


def _obstacles_of_site(scenario: Scenario, site: SiteChoice, plan: Plan) -> Iterator[str]:
    gpus = plan.tp * plan.pp * plan.replicas
    if gpus > site.most_gpus:
        yield (
            f"This takes {gpus} GPUs, and the site file allows {site.most_gpus}. "
            "Choose a smaller model, a shorter --max-model-len, or fewer --gpus."
        )
    node_gpus = min(site.gpus_per_node, scenario.gpus_per_node)
    if plan.replicas > 1 and plan.tp * plan.pp > node_gpus:
        yield f"{EACH_IN_ONE_NODE} Plan one replica, and submit its job several times."
    if gpus > plan.nodes * site.gpus_per_node:
        yield f"The site's nodes have {site.gpus_per_node} GPUs each. Lower --gpus-per-node."


def obstacles(scenario: Scenario, plan: Plan) -> Iterator[str]:
    """Why the engine would not start, however much memory there is."""
    yield from kernels.obstacles(scenario)
    if scenario.shape.quantization.get("imagined"):
        yield NOT_MADE_WHILE_LOADING
    if scenario.site:
        yield from _obstacles_of_site(scenario, scenario.site, plan)
    if scenario.engine == "vllm":
        yield from _obstacles_of_vllm(scenario, plan)
    elif plan.pp > min(MOST_DEVICE_MAP_GPUS, scenario.gpus_per_node):
        yield (
            f"device_map cannot leave one node, so all {plan.pp} GPUs must be in one. "
            "vLLM can span nodes."
        )


def _notes_on_precision(scenario: Scenario, plan: Plan) -> Iterator[str]:
    gpu = scenario.gpu
    if plan.precision == "fp8" and not gpu.native_fp8 and not kernels.obstacles(scenario):
        yield (
            f"The {gpu.name} has no FP8 arithmetic: FP8 weights save memory, "
            "but the sums are done in 16 bits."
        )
    if scenario.engine == "vllm":
        return
    if plan.precision == "mxfp4":
        unpacked_gib = scenario.shape.parameters * 2 / GIB
        yield (
            f"Without the `kernels` package, transformers unpacks MXFP4 to {unpacked_gib:.0f} GiB."
        )
    if scenario.weight_format and "experts" in scenario.weight_format.kept:
        yield "transformers 5 does not pass experts to bitsandbytes, so they stay in 16 bits."


def _notes_on_layout(scenario: Scenario, plan: Plan) -> Iterator[str]:
    nodes = _nodes_of_a_replica(scenario, plan)
    gpus_on_node = plan.tp * plan.pp // nodes
    if nodes > 1 and gpus_on_node % plan.tp:
        yield (
            "Tensor parallelism crosses nodes here, which is slow. "
            "Prefer TP inside a node and PP across."
        )


def _notes_on_cache(scenario: Scenario, plan: Plan) -> Iterator[str]:
    shape = scenario.shape
    windows = [cache.window for cache in shape.caches if isinstance(cache, KeysAndValues)]
    if any(window and window < scenario.context for window in windows):
        yield (
            "This count of tokens holds only at this --max-model-len. Sliding layers keep only a "
            "request's last tokens, so with a shorter context the count is lower."
        )
    if shape.is_hybrid and plan.requests >= 1 and not scenario.options.max_num_seqs:
        yield (
            "Recurrent layers keep a state for every request, however short it is. vLLM starts "
            f"only if --max-num-seqs states fit, so the plan sets it to {plan.max_num_seqs}."
        )
    if shape.is_compressed:
        yield (
            "This count is vLLM's, for requests whose prompts are still being read. A request "
            "takes much less after that, so more of them can run at once."
        )
    elif scenario.cache_number_bytes == 1 and not scenario.options.kv_cache_dtype:
        yield "vLLM keeps this model's KV cache in FP8, unless you give --kv-cache-dtype bfloat16."


def uncounted_notes(options: EngineOptions) -> Iterator[str]:
    for name in dict.fromkeys(options.uncounted):
        yield f"vLLM's --{name} may change the memory needed, and the plan leaves it out."


def warnings(scenario: Scenario) -> Iterator[str]:
    """What may stop a start although the plan allows it."""
    yield from scenario.shape.assumptions
    yield from kernels.warnings(scenario)
    if scenario.gpu.name == "MI300A" and scenario.utilization > _SHARE_BESIDE_CPUS:
        yield (
            "The MI300A shares its memory with its CPUs, and the plan counts only the GPU's use. "
            f"If the job is killed, give --gpu-memory-utilization {_SHARE_BESIDE_CPUS}."
        )


def notes(scenario: Scenario, plan: Plan) -> Iterator[str]:
    yield from _notes_on_precision(scenario, plan)
    yield from _notes_on_layout(scenario, plan)
    yield from experts.notes(scenario, plan.tp, plan.replicas, plan.nodes)
    if scenario.engine == "vllm":
        yield from _notes_on_cache(scenario, plan)
    yield from uncounted_notes(scenario.options)
    yield from warnings(scenario)
