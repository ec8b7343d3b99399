"""This machine's devices, divided among replicas of the model as the planner advises."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardlab import InputError, gpu_specs, memory
from shardlab.batch.options import Options
from shardlab.hardware import Gpu, Inventory
from shardlab.memory import workloads
from shardlab.memory.choose import Layout, fill_gpus, one_engine
from shardlab.memory.report.plan import objection
from shardlab.memory.shape import default_dtype
from shardlab.memory.workloads import Workload
from shardlab.models import Model, files
from shardlab.models.shape import Shape
from shardlab.plumbing.units import DTYPE_BYTES, GIB, MIB
from shardlab.vllm import commands, engine_options, releases, user_flags
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, SMALLEST_CPU_BLOCK_TOKENS, EngineOptions
from shardlab.vllm.variables import FEWER_PROCESSES, isolating_variables, tuning_variables

CUDA_CONTEXT_GIB = 0.5  # the engine takes this before it asks whether its share is free
LEAST_CPU_CACHE_GIB = 0.25
MOST_CPU_CACHE_GIB = 2
LARGEST_NODE_GPUS = 8
# On a CPU, a sixth of the time would go into getting fresh memory for each layer's results. With
# these, glibc keeps the memory that torch frees, and large tensors get large pages.
_REUSE_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(GIB),
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass(frozen=True)
class Replica:
    """One copy of the model, in a process of its own, which gets these fields as JSON."""

    engine: str
    folder: str
    dtype: str
    gpus: tuple[str, ...] = ()
    threads: int = 1
    tp: int = 1
    pp: int = 1
    cpu_cache_bytes: int = GIB
    quantization: str | None = None
    max_model_len: int | None = None
    batch_tokens: int | None = None
    trust_remote_code: bool = False
    thinking: str | None = None
    choices: Sequence[str] = ()
    exact_spelling: bool = False
    is_quick: bool = False  # vLLM neither compiles nor captures CUDA graphs
    vllm_keywords: dict[str, Any] = field(default_factory=dict)

    def vllm_options(self) -> dict[str, Any]:
        """Keyword arguments for `vllm.LLM`."""
        layout = commands.parallel_keywords(self.tp, self.pp)
        if self.is_quick:
            layout |= {"enforce_eager": True}
        return {**layout, "trust_remote_code": self.trust_remote_code, **self.vllm_keywords}

    def env(self) -> dict[str, str]:
        """The user's own variables win over our tuning, but not over the choice of devices."""
        defaults = {"OMP_NUM_THREADS": str(self.threads), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        if self.engine == "vllm":
            defaults |= tuning_variables(bool(self.gpus), self.tp * self.pp, self.threads)
        elif not self.gpus:
            defaults |= _REUSE_MEMORY
        if self.is_quick and self.tp * self.pp == 1:
            defaults |= FEWER_PROCESSES
        variables = defaults | dict(os.environ) | isolating_variables(self.gpus)
        if not self.trust_remote_code:  # the files are here, but a model's own code may name more
            variables["HF_HUB_OFFLINE"] = "1"
        return variables


@dataclass(frozen=True)
class Placement:
    replicas: list[Replica]
    plan: memory.Plan | None  # on GPUs, for a model that the planner can count
    warnings: tuple[str, ...]

    @property
    def is_quick(self) -> bool:
        return self.replicas[0].is_quick

    def quick(self) -> "Placement":
        return replace(self, replicas=[replace(one, is_quick=True) for one in self.replicas])


def _free_gpus(machine: Inventory) -> list[Gpu]:
    """A GPU that someone else has filled would only slow the others, so it is left out."""
    if machine.nvidia_driver and not machine.gpus and os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise InputError(
            "This job has a GPU that torch cannot use, so it would idle. On this node, run: "
            "make setup TARGET=auto (or, to use the CPU, set CUDA_VISIBLE_DEVICES empty)"
        )
    most_free_gib = max((gpu.free_gib for gpu in machine.gpus), default=0)
    return [gpu for gpu in machine.gpus if gpu.free_gib >= most_free_gib / 2]


def _memory_share(gpus: list[Gpu]) -> float:
    """vLLM's usual share of each GPU, or less if that much is not free on all of them."""
    share = releases.default_memory_share()
    for gpu in gpus:
        free_share = (gpu.free_gib - CUDA_CONTEXT_GIB) / gpu.total_gib
        share = min(share, math.floor(100 * free_share) / 100)
    return max(0.01, share)


def _engine_options(options: Options) -> EngineOptions:
    return EngineOptions(
        dtype=engine_options.checked_dtype(options.dtype),
        max_model_len=options.max_model_len or LONGEST_THAT_FITS,
        max_num_batched_tokens=options.batch_tokens,
        quantization=options.quantization,
    )


def _dtype_on_gpus(shape: Shape | None, gpu: gpu_specs.GpuSpec) -> str | None:
    """Both engines get the type that vLLM would choose. None stands for the checkpoint's own."""
    if shape is None:
        return None if gpu.native_bf16 else "float16"
    dtype = default_dtype(shape, gpu, "vllm")
    return None if dtype == shape.dtype else dtype


def _workload_on_gpus(options: Options, model: Model, gpus: list[Gpu]) -> Workload:
    spec = workloads.installed_gpu(min(gpus, key=lambda gpu: gpu.total_gib))
    wanted = replace(_engine_options(options), gpu_memory_utilization=_memory_share(gpus))
    wanted = user_flags.with_keywords(wanted, options.engine_options or {})
    workload = workloads.workload(model, spec, wanted, len(gpus), options.engine, server=False)
    dtype = wanted.dtype or _dtype_on_gpus(workload.shape, spec)
    wanted = replace(wanted, dtype=dtype)
    return workloads.workload(model, spec, wanted, len(gpus), options.engine, server=False)


def _ways_to_fit(workload: Workload, layout: Layout) -> list[str]:
    """The changes that `batch` offers, and with which the planner finds that the model fits."""
    ways = []
    if layout.plan and layout.plan.longest_context:
        ways.append(f"--max-model-len {layout.plan.longest_context}")
    if layout.plan and layout.plan.precision in DTYPE_BYTES:
        in_fp8 = replace(workload.options, quantization="fp8")
        smaller = workloads.workload(
            workload.model, workload.gpu, in_fp8, workload.gpus_per_node, server=False
        )
        if _fits(one_engine(smaller, layout.tp, layout.pp)):
            ways.append("--quantization fp8")
    larger = one_engine(workload.with_gpus_per_node(LARGEST_NODE_GPUS))
    if _fits(larger) and larger.nodes == 1:
        ways.append(f"{larger.gpus} such GPUs for each replica")
    return [*ways, "a smaller model, or a quantized checkpoint"]


def _fits(layout: Layout) -> bool:
    return layout.plan is not None and layout.plan.verdict == "fits"


def _check_layout(options: Options, workload: Workload, layout: Layout, gpus: list[Gpu]) -> None:
    if layout.gpus > len(gpus):
        raise InputError(
            f"{layout.replicas} replicas x TP {layout.tp} x PP {layout.pp} take {layout.gpus} "
            f"GPUs, and {len(gpus)} are free here. "
            "Ask Slurm for more, or lower --replicas, --tp or --pp."
        )
    if gpus[0].is_mig and layout.tp * layout.pp > 1:
        raise InputError(
            "MIG slices cannot share a model. Ask for a whole GPU, or use --quantization."
        )
    # transformers offloads what does not fit, and so may an option that the planner cannot count.
    if options.engine != "vllm" or workload.options.uncounted:
        return
    if layout.plan and not layout.plan.can_start:
        raise InputError(objection(layout.plan, _ways_to_fit(workload, layout)))


def _cpu_cache_bytes(workload: Workload, layout: Layout, memory_gib: float, dtype: str) -> int:
    """A quarter of the main memory that the weights leave, shared by the ranks."""
    weight_bytes = 0
    if workload.shape:
        weight_bytes = workload.shape.parameters * DTYPE_BYTES[dtype]
    elif workload.model.folder:
        weight_bytes = files.weight_bytes(workload.model.folder)
    spare_gib = memory_gib - layout.replicas * weight_bytes / GIB
    cache_gib = spare_gib / 4 / layout.gpus
    return int(GIB * min(MOST_CPU_CACHE_GIB, max(LEAST_CPU_CACHE_GIB, cache_gib)))


def _on_gpus(options: Options, model: Model, gpus: list[Gpu]) -> Layout:
    workload = _workload_on_gpus(options, model, gpus)
    layout = fill_gpus(workload, len(gpus), options.tp, options.pp, options.replicas)
    _check_layout(options, workload, layout, gpus)
    # Where the context is open, vLLM measures the longest that fits better than we calculate it.
    chosen = replace(layout.options, max_model_len=workload.options.max_model_len)
    return replace(layout, options=replace(chosen, dtype=workload.options.dtype))


def _on_cpu(options: Options, model: Model, machine: Inventory) -> Layout:
    """One replica of one rank, unless more are asked for."""
    wanted = _engine_options(options)
    dtype = wanted.dtype or ("bfloat16" if machine.cpu_native_bf16 else "float32")
    wanted = replace(wanted, dtype=dtype)
    workload = workloads.workload(model, None, wanted, engine=options.engine, server=False)
    layout = fill_gpus(workload, 1, options.tp, options.pp, options.replicas)
    cache_bytes = _cpu_cache_bytes(workload, layout, machine.memory_gib, dtype)
    chosen = layout.options.over(engine_options.cpu_batch_options(cache_bytes, layout.pp))
    return replace(layout, options=chosen)


def _vllm_keywords(options: Options, model: Model, layout: Layout, on_cpu: bool) -> dict[str, Any]:
    keywords = layout.options.keywords() | dict(options.engine_options or {})
    if options.labels and on_cpu:
        # Only whole blocks are reused, and a label of several tokens asks about a prompt again.
        keywords.setdefault("block_size", SMALLEST_CPU_BLOCK_TOKENS)
    if options.json_schema and options.thinking == "on" and "reasoning_parser" not in keywords:
        # Without a parser, vLLM applies the schema from the first token, and so forbids thinking.
        if not model.reasoning_parser:
            raise InputError(
                "To think before --json-schema applies, vLLM must know how this model marks its "
                """thinking. Name its parser: --engine-options '{"reasoning_parser": "NAME"}'"""
            )
        keywords["reasoning_parser"] = model.reasoning_parser
    return keywords


def place(options: Options, model: Model, machine: Inventory) -> Placement:
    """The replicas of `model`, which is a folder here, each with its own GPUs."""
    gpus = _free_gpus(machine)
    layout = _on_gpus(options, model, gpus) if gpus else _on_cpu(options, model, machine)
    processes = layout.gpus if options.engine == "vllm" else layout.replicas
    first = Replica(
        engine=options.engine,
        folder=os.path.realpath(model.name),
        dtype=layout.options.dtype or "auto",
        threads=max(1, machine.cores // processes),
        tp=layout.tp,
        pp=layout.pp,
        cpu_cache_bytes=layout.options.kv_cache_memory_bytes or GIB,
        quantization=options.quantization,
        max_model_len=options.max_model_len,
        batch_tokens=options.batch_tokens,
        trust_remote_code=options.trust_remote_code,
        thinking=options.thinking,
        choices=options.labels,
        vllm_keywords=_vllm_keywords(options, model, layout, on_cpu=not gpus),
    )
    gpus_each = layout.tp * layout.pp
    replicas = []
    for start in range(0, layout.gpus, gpus_each):
        own_gpus = gpus[start : start + gpus_each]
        replicas.append(replace(first, gpus=tuple(gpu.id for gpu in own_gpus)))
    return Placement(replicas, layout.plan, layout.warnings)
