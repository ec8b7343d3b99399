"""What is to run, and on which kind of GPU: the shape, weights and cache that the fit sums up."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Self

from shardlab import InputError, gpu_specs
from shardlab.gpu_specs import GpuSpec
from shardlab.memory.cache import cache_of
from shardlab.memory.cache.sizes import KvCache
from shardlab.memory.inputs.load import Load
from shardlab.memory.inputs.site import Network, SiteValues
from shardlab.memory.shape import as_loaded, default_context, default_dtype, too_old
from shardlab.memory.weights import formats, schemes, weights_of
from shardlab.memory.weights.sizes import Ranks, Weights
from shardlab.models import Model, traits
from shardlab.models.shape import Shape
from shardlab.plumbing.units import GIB
from shardlab.vllm import releases, tool_parsers, user_flags
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions

if TYPE_CHECKING:
    from shardlab.hardware import Gpu

ENGINE_RELEASES = {"vllm": releases.RELEASE, "transformers": "5.19.0"}
USUAL_GPUS_PER_NODE = 4
# ROCm gives torch a "capability" too, which is the start of the architecture's name.
_AMD_ARCHITECTURES = {"9.0": "gfx90a", "9.4": "gfx942", "9.5": "gfx950"}


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A model, an engine and its options. Without a GPU or a shape, it gets no plan."""

    model: Model
    shape: Shape | None
    shape_error: InputError | None = None  # why there is no shape
    gpu: GpuSpec | None
    gpus_per_node: int
    engine: str
    version: tuple[int, ...]
    options: EngineOptions  # as they were asked for
    # `vllm serve` spreads a model's experts over its replicas. Separate engines each have all.
    separate_replicas: bool
    site: SiteValues | None
    load: Load | None = None  # with one, the plan gets a speed

    @property
    def share(self) -> float:
        """The part of each GPU's memory that the engine may use."""
        default = releases.default_memory_share(self.version) if self.engine == "vllm" else 1.0
        return self.options.gpu_memory_utilization or default

    @property
    def spreads_experts(self) -> bool:
        """Whether its replicas hold one set of experts between them."""
        has_experts = self.shape is not None and self.shape.has_experts
        return has_experts and self.engine == "vllm" and not self.separate_replicas

    @property
    def lacks_trust(self) -> bool:
        """Whether vLLM would have to run the model's own code, which the user has not allowed."""
        if self.shape is None or self.engine != "vllm" or self.separate_replicas:
            return False
        is_trusted = user_flags.has_flag(self.options, "trust-remote-code")
        return self.model.has_own_code and not is_trusted

    def with_gpus_per_node(self, gpus: int) -> Self:
        return replace(self, gpus_per_node=gpus)

    def with_context(self, tokens: int) -> Self:
        return replace(self, options=replace(self.options, max_model_len=tokens))


@dataclass(frozen=True, kw_only=True)
class Counted(Workload):
    """A workload whose GPU and shape are known, so that its weights and cache are too."""

    shape: Shape
    gpu: GpuSpec
    weights: Weights
    cache: KvCache

    @property
    def context(self) -> int:
        """The tokens of the longest request. An open context is at most this long."""
        asked = self.options.max_model_len
        if asked and asked != LONGEST_THAT_FITS:
            return asked
        default = default_context(self.shape, self.engine)
        return min(default, self.load.ample_context) if self.load and not asked else default

    @property
    def has_open_context(self) -> bool:
        """Whether the planner may shorten the context to the longest that fits."""
        asked = self.options.max_model_len
        return asked == LONGEST_THAT_FITS or (self.load is not None and not asked)

    @property
    def budget_bytes(self) -> float:
        return self.gpu.memory_gib * self.share * GIB

    @property
    def network(self) -> Network:
        return self.site.network if self.site else Network()

    @property
    def script_site(self) -> SiteValues | None:
        """The site, if the plan ends with a `shardlab script` line for it."""
        return self.site if self.site and self.site.script_options is not None else None

    def ranks(self, tp: int, replicas: int) -> Ranks:
        return Ranks(tp, replicas if self.spreads_experts else 1)

    def with_weights(self, weights: Weights) -> Self:
        return replace(self, shape=weights.shape, weights=weights)

    def with_expert_parallel(self, is_on: bool = True) -> Self:
        if is_on == self.shape.whole_experts:
            return self
        changed = self.with_weights(self.weights.with_whole_experts(is_on))
        return replace(changed, options=replace(self.options, enable_expert_parallel=is_on or None))

    def with_load(self, load: Load) -> Self:
        if self.context >= load.tokens:
            return replace(self, load=load)
        way_out = "Raise --max-model-len, or give shorter lengths."
        if not self.options.max_model_len:
            way_out = "That is the model's longest, so give shorter lengths."
        raise InputError(
            f"A request of {load.tokens:,} tokens is longer than the context of "
            f"{self.context:,}. {way_out}"
        )


def _engine_version(engine: str, release: str | None) -> tuple[int, int]:
    """The major and minor number of `release`, by default of the one that the course uses."""
    if engine not in ENGINE_RELEASES:
        raise InputError(f"--engine {engine} is unknown. Use one of: {', '.join(ENGINE_RELEASES)}.")
    numbers = re.match(r"v?(\d+)\.(\d+)", release or ENGINE_RELEASES[engine])
    if not numbers:
        raise InputError(
            f"--engine-version {release} is not a version number. "
            f"Write it like {ENGINE_RELEASES[engine]}."
        )
    return int(numbers[1]), int(numbers[2])


def _architecture(gpu: "Gpu") -> str:
    capability = f"{gpu.capability:.1f}"
    if re.search("AMD|Radeon|Instinct", gpu.name):
        return _AMD_ARCHITECTURES.get(capability, "gfx")
    return capability


def installed_gpu(gpu: "Gpu") -> GpuSpec:
    """The figures of a GPU that was found in this machine."""
    try:
        spec = gpu_specs.gpu(gpu.name)
    except InputError:  # a card that is not in our table, so its speed is unknown
        spec = gpu_specs.spec_of(gpu.name, gpu.total_gib, 0, _architecture(gpu))
    return replace(spec, memory_gib=gpu.total_gib, native_bf16=gpu.native_bf16)


def for_checkpoint(options: EngineOptions, shape: Shape, version: tuple[int, ...]) -> EngineOptions:
    """`options`, with what an already quantized checkpoint needs on any GPU."""
    if not shape.quantization:
        return options
    is_deprecated = shape.quantization.get("quant_method") == "fbgemm_fp8" and version >= (0, 32)
    return replace(options, quantization=None, allow_deprecated_quantization=is_deprecated or None)


def _unplanned_options(
    options: EngineOptions, shape: Shape | None, version: tuple[int, ...]
) -> EngineOptions:
    """With no plan to carry a warning, refuse the options that would stop vLLM on any GPU."""
    if options.quantization in ("nf4", "int8"):
        raise InputError(schemes.NO_BITSANDBYTES)
    if shape is None:
        return options
    problem = too_old(shape, version)
    if problem:
        raise InputError(problem)
    if not shape.quantization and options.quantization in formats.READY_MADE:
        raise InputError(f"--quantization {options.quantization}: {formats.NOT_MADE_WHILE_LOADING}")
    if shape.quantization and options.quantization:
        formats.format_of(shape, options.quantization)  # raises if the two formats differ
    return for_checkpoint(options, shape, version)


def _counted(asked: Workload, shape: Shape, gpu: GpuSpec) -> Counted:
    options = asked.options
    dtype = options.dtype or default_dtype(shape, gpu, asked.engine)
    weights = weights_of(shape, gpu, asked.engine, asked.version, dtype, options.quantization)
    cache = cache_of(weights, gpu, asked.engine, options.kv_cache_dtype)
    return Counted(**vars(replace(asked, shape=weights.shape)), weights=weights, cache=cache)


def workload(
    model: Model,
    gpu: GpuSpec | None,
    options: EngineOptions,
    gpus_per_node: int = USUAL_GPUS_PER_NODE,
    engine: str = "vllm",
    release: str | None = None,
    ask_hub: bool = True,
    server: bool = True,
    site: SiteValues | None = None,
) -> Workload:
    """Describe the model, once. A model that cannot be described is no error here.

    Without `server`, each replica is an engine of its own inside a Python program.
    """
    version = _engine_version(engine, release)
    shape = None
    shape_error = None
    try:
        if ask_hub or not model.needs_hub:
            shape = model.shape
    except InputError as error:
        shape_error = error
    if shape:
        shape = as_loaded(shape, engine, options)
    if shape and server and engine == "vllm":
        options = user_flags.with_reasoning_parser(options, model.reasoning_parser, version)
    if server and tool_parsers.lacks_tool_parser(options):
        name = model.hub_id or PurePath(model.name).name
        options = tool_parsers.with_tool_parser(options, traits.of(model).model_type, name)
    if engine == "vllm" and not (shape and gpu):
        options = _unplanned_options(options, shape, version)
    asked = Workload(
        model=model,
        shape=shape,
        shape_error=shape_error,
        gpu=gpu,
        gpus_per_node=gpus_per_node,
        engine=engine,
        version=version,
        options=options,
        separate_replicas=not server,
        site=site,
    )
    return _counted(asked, shape, gpu) if shape and gpu else asked
