"""Everything that the memory arithmetic needs to know, with every default filled in."""

from dataclasses import dataclass, replace

from shardlab.gpu_specs import GpuSpec
from shardlab.memory import formats, schemes
from shardlab.memory.terms import Network, Terms
from shardlab.memory.weights import Ranks, Weights
from shardlab.models.shape import Shape
from shardlab.plumbing.units import DTYPE_BYTES, GIB
from shardlab.vllm import releases
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions

NO_FLOAT16 = ("gemma2", "gemma3_text")  # the activations of these families overflow it
TRANSFORMERS_CONTEXT = 4096


@dataclass(frozen=True)
class SiteChoice:
    """The site that a plan is for, as far as the plan's command depends on it."""

    options: tuple[str, ...]  # for `shardlab script`: --site, and what replaces the site's values
    flags: tuple[str, ...]  # the user's, for vLLM. The script adds the site's own.
    practice: bool
    lacks_account: bool
    minutes: float  # its usual time limit
    most_minutes: float
    most_gpus: float
    gpus_per_node: int
    cpus_per_gpu: int
    memory_gib_per_gpu: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scenario:
    shape: Shape
    gpu: GpuSpec
    gpus_per_node: int
    engine: str
    version: tuple[int, ...]
    options: EngineOptions  # as they were asked for
    weight_format: formats.Format | None
    weights: Weights
    dtype: str
    cache_dtype: str
    context: int
    utilization: float
    site: SiteChoice | None = None
    terms: Terms | None = None
    # `vllm serve` spreads a model's experts over its replicas. Separate engines each have all.
    separate_replicas: bool = False

    @property
    def spreads_experts(self) -> bool:
        return self.shape.has_experts and self.engine == "vllm" and not self.separate_replicas

    @property
    def network(self) -> Network:
        return self.terms.network if self.terms else Network()

    def ranks(self, tp: int, replicas: int) -> Ranks:
        return Ranks(tp, replicas if self.spreads_experts else 1)

    def with_shape(self, shape: Shape, weight_format: formats.Format | None) -> "Scenario":
        weights = Weights(shape, weight_format, DTYPE_BYTES[self.dtype])
        return replace(self, shape=shape, weight_format=weight_format, weights=weights)

    def with_expert_parallel(self) -> "Scenario":
        changed = self.with_shape(replace(self.shape, whole_experts=True), self.weight_format)
        return replace(changed, options=replace(self.options, enable_expert_parallel=True))

    @property
    def budget_bytes(self) -> float:
        """What the engine may use of each GPU."""
        return self.gpu.memory_gib * self.utilization * GIB

    @property
    def cache_number_bytes(self) -> int:
        dtype = self.dtype if self.cache_dtype == "auto" else self.cache_dtype
        return DTYPE_BYTES.get(dtype, 1)  # the others are all FP8

    @property
    def load_time_quantization(self) -> str | None:
        if self.weight_format and not self.shape.quantization:
            return self.weight_format.name
        return None

    def engine_options(self) -> EngineOptions:
        """The options that make the engine do what was planned."""
        cache_dtype = self.options.kv_cache_dtype
        if self.shape.is_sparse and self.cache_dtype == "fp8":
            cache_dtype = "fp8"  # a checkpoint's own wish reaches vLLM as a name with fewer kernels
        return replace(
            for_checkpoint(self.options, self.shape, self.version),
            kv_cache_dtype=cache_dtype,
            max_model_len=self.context,
            gpu_memory_utilization=self.utilization,
            dtype=None if self.dtype == self.shape.dtype else self.dtype,
            quantization=self.load_time_quantization,
        )


def for_checkpoint(options: EngineOptions, shape: Shape, version: tuple[int, ...]) -> EngineOptions:
    """`options`, with what an already quantized checkpoint needs on any GPU."""
    if not shape.quantization:
        return options
    is_deprecated = shape.quantization.get("quant_method") == "fbgemm_fp8" and version >= (0, 32)
    return replace(options, quantization=None, allow_deprecated_quantization=is_deprecated or None)


def default_dtype(shape: Shape, gpu: GpuSpec, engine: str) -> str:
    """The type that the engine computes in, unless it is told otherwise."""
    dtype = shape.dtype
    if engine == "vllm" and dtype == "float32":  # vLLM halves such a checkpoint by itself
        dtype = "bfloat16"
    if dtype == "bfloat16" and not gpu.native_bf16:
        return "float32" if shape.family in NO_FLOAT16 else "float16"
    return dtype


def _default_cache_dtype(shape: Shape, gpu: GpuSpec, engine: str) -> str:
    if engine != "vllm":
        return "auto"
    is_glm_on_b200 = shape.family == "glm_moe_dsa" and gpu.architecture == "10.0"
    has_only_fp8_kernel = shape.is_compressed or (shape.is_sparse and gpu.architecture == "12.0")
    if schemes.asks_for_fp8_cache(shape.quantization) or is_glm_on_b200 or has_only_fp8_kernel:
        return "fp8"
    return "auto"


def _context(shape: Shape, engine: str, asked: int | None) -> int:
    if asked and asked != LONGEST_THAT_FITS:
        return asked
    # vLLM insists on room for the longest request. transformers takes memory as a request needs it.
    if engine == "vllm":
        return shape.max_context
    return min(shape.max_context, TRANSFORMERS_CONTEXT)


def _unpacked_from_fp8(scenario: Scenario) -> Scenario:
    assumption = (
        f"The {scenario.gpu.name} has no FP8 arithmetic, so transformers holds the weights in "
        "16 bits. vLLM does not."
    )
    shape = replace(
        scenario.shape,
        stack=tuple(layer._replace(stored=()) for layer in scenario.shape.stack),
        assumptions=(*scenario.shape.assumptions, assumption),
    )
    return scenario.with_shape(shape, None)


def quantized(scenario: Scenario, quantization: str | None) -> Scenario:
    """`scenario` with the format in which its engine would really hold the weights."""
    shape = scenario.shape
    if quantization in formats.READY_MADE and not shape.quantization:
        shape = formats.as_if_quantized(shape, quantization)
    weight_format = formats.format_of(shape, quantization)
    scenario = scenario.with_shape(shape, weight_format)
    if scenario.engine == "vllm" or weight_format is None:
        return scenario

    uses_bitsandbytes = scenario.load_time_quantization in ("nf4", "int8")
    if uses_bitsandbytes and shape.has_experts and scenario.version >= (5, 0):
        return scenario.with_shape(shape, replace(weight_format, kept=frozenset({"experts"})))
    if weight_format.name == "fp8" and not scenario.gpu.native_fp8:
        return _unpacked_from_fp8(scenario)
    return scenario


def scenario_of(
    shape: Shape,
    gpu: GpuSpec,
    gpus_per_node: int,
    engine: str,
    version: tuple[int, ...],
    options: EngineOptions,
) -> Scenario:
    default_share = releases.default_memory_share(version) if engine == "vllm" else 1.0
    dtype = options.dtype or default_dtype(shape, gpu, engine)
    unquantized = Scenario(
        shape=shape,
        gpu=gpu,
        gpus_per_node=gpus_per_node,
        engine=engine,
        version=version,
        options=options,
        weight_format=None,
        weights=Weights(shape, None, DTYPE_BYTES[dtype]),
        dtype=dtype,
        cache_dtype=options.kv_cache_dtype or _default_cache_dtype(shape, gpu, engine),
        context=_context(shape, engine, options.max_model_len),
        utilization=options.gpu_memory_utilization or default_share,
    )
    return quantized(unquantized, options.quantization)
