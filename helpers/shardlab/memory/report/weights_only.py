"""For a model whose cache cannot be counted: its weights, and the fewest GPUs that hold them."""

import math

from shardlab import InputError
from shardlab.memory.layout import search, sizes
from shardlab.memory.report.plan import Plan
from shardlab.memory.workloads import Workload
from shardlab.models.uncounted import CacheNotCounted
from shardlab.plumbing.units import GIB

NOT_COUNTED = "cache-not-counted"
_OVERHEAD_GIB = 5  # on each GPU; vLLM took up to 4.7 on an H100


def _split(model: CacheNotCounted, workload: Workload, gpus: int) -> tuple[int, int]:
    if workload.engine == "transformers":
        return 1, gpus
    widest, _ = sizes.split(None, workload.engine, gpus, workload.gpus_per_node)
    tp = math.gcd(widest, model.heads or widest)
    return tp, gpus // tp


def plan(
    workload: Workload, tp: int | None, pp: int | None, gpus: int | None, replicas: int | None
) -> Plan:
    """For a workload that has no shape. Raises its error, unless the weights' size is known.

    The weights are taken to be spread evenly, at the size that they have in their files.
    """
    model = workload.shape_error
    assert model and workload.gpu
    if not isinstance(model, CacheNotCounted) or model.weight_bytes is None:
        raise model
    if workload.options.quantization or workload.options.dtype or (replicas or 1) > 1:
        raise InputError(
            f"{model.reason} Only one copy of its weights can be counted, as they are stored. "
            "Leave out --quantization, --dtype and --replicas."
        )
    weights_gib = model.weight_bytes / GIB
    budget_gib = workload.share * workload.gpu.memory_gib
    overhead_gib = min(_OVERHEAD_GIB, budget_gib / 4)
    counts = search.usual_gpu_counts(workload.gpus_per_node)
    enough = (count for count in counts if weights_gib / count + overhead_gib < budget_gib)
    fewest = next(enough, None)
    if tp or pp:
        tp = tp or max(1, (gpus or 1) // (pp or 1))
        pp = pp or max(1, (gpus or 1) // tp)
    else:
        tp, pp = _split(model, workload, gpus or fewest or counts[-1])
    left_gib = budget_gib - overhead_gib - weights_gib / (tp * pp)
    notes = [f"{model.reason} So the cache is not counted, and neither is the speed."]
    if fewest:
        notes.append(
            f"The fewest GPUs that hold the weights are {fewest}. A long context, or many "
            "requests, may need more. vLLM's log gives the real size of the cache."
        )
    return Plan(
        model=workload.model.name,
        gpu=workload.gpu.name,
        engine=workload.engine,
        precision="their stored format",
        verdict=NOT_COUNTED if left_gib > 0 else "does-not-fit",
        tp=tp,
        pp=pp,
        replicas=1,
        nodes=math.ceil(tp * pp / workload.gpus_per_node),
        max_model_len=workload.options.max_model_len or 0,
        gpu_memory_gib=workload.gpu.memory_gib,
        budget_gib_per_gpu=budget_gib,
        weights_gib=weights_gib,
        weights_gib_per_gpu=weights_gib / (tp * pp),
        overhead_gib_per_gpu=overhead_gib,
        overhead_parts_gib={"overhead": overhead_gib},
        cache_gib_per_gpu=left_gib,
        request_gib_per_gpu=0,
        kv_tokens=0,
        requests=0,
        ceiling_tokens_per_s=0,
        parameters=0,
        active_parameters=0,
        expert_parallel=False,
        max_num_seqs=None,
        notes=tuple(notes),
        remedies=(f"--gpus {fewest}: room for the weights",) if fewest and left_gib <= 0 else (),
    )
