"""What is to run, and on which kind of GPU. Every command asks the planner through one of these."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from shardlab import InputError, gpu_specs
from shardlab.gpu_specs import GpuSpec
from shardlab.memory import caveats, formats, kernels
from shardlab.memory.load import Load
from shardlab.memory.scenario import Scenario, SiteChoice, for_checkpoint, scenario_of
from shardlab.memory.terms import Terms
from shardlab.models import Model, traits
from shardlab.models.shape import Shape
from shardlab.vllm import tool_parsers, user_flags
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions
from shardlab.vllm.releases import RELEASE

if TYPE_CHECKING:
    from shardlab.hardware import Gpu

ENGINE_RELEASES = {"vllm": RELEASE, "transformers": "5.19.0"}
MOST_GPUS = 1024

USUAL_GPUS_PER_NODE = 4
# ROCm gives torch a "capability" too, which is the start of the architecture's name.
_AMD_ARCHITECTURES = {"9.0": "gfx90a", "9.4": "gfx942", "9.5": "gfx950"}


@dataclass(frozen=True)
class Workload:
    """It has a `scenario`, and so a plan, only if the GPU and the model's shape are known."""

    model: Model
    shape: Shape | None
    shape_error: InputError | None  # why there is no shape
    gpu: GpuSpec | None
    gpus_per_node: int
    engine: str
    version: tuple[int, ...]
    options: EngineOptions
    scenario: Scenario | None
    separate_replicas: bool = False
    load: Load | None = None  # with one, the plan gets a speed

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
        return self.model.has_own_code and not user_flags.has_flag(
            self.options, "trust-remote-code"
        )

    def with_scenario(self, scenario: Scenario) -> "Workload":
        return replace(self, scenario=scenario, shape=scenario.shape, options=scenario.options)

    def with_gpus_per_node(self, gpus: int) -> "Workload":
        scenario = replace(self.scenario, gpus_per_node=gpus) if self.scenario else None
        return replace(self, gpus_per_node=gpus, scenario=scenario)

    def with_site(self, site: SiteChoice) -> "Workload":
        scenario = replace(self.scenario, site=site) if self.scenario else None
        return replace(self, scenario=scenario)

    def with_terms(self, terms: Terms) -> "Workload":
        scenario = replace(self.scenario, terms=terms) if self.scenario else None
        return replace(self, scenario=scenario)

    def with_load(self, load: Load) -> "Workload":
        """A context that nobody has set becomes an ample one, or else the longest that fits."""
        scenario = self.scenario
        if scenario and scenario.context < load.tokens:
            way_out = "Raise --max-model-len, or give shorter lengths."
            if not self.options.max_model_len:
                way_out = "That is the model's longest, so give shorter lengths."
            raise InputError(
                f"A request of {load.tokens:,} tokens is longer than the context of "
                f"{scenario.context:,}. {way_out}"
            )
        if scenario is None or self.options.max_model_len:
            return replace(self, load=load)
        options = replace(self.options, max_model_len=LONGEST_THAT_FITS)
        scenario = replace(scenario, context=min(scenario.context, load.ample_context))
        return replace(self, load=load, options=options, scenario=scenario)

    def with_context(self, tokens: int) -> "Workload":
        scenario = replace(self.scenario, context=tokens) if self.scenario else None
        options = replace(self.options, max_model_len=tokens)
        return replace(self, options=options, scenario=scenario)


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


def check_counts(**counts: int | None) -> None:
    """Each keyword is an option that counts GPUs, nodes or replicas."""
    for name, count in counts.items():
        if count is not None and not 1 <= count <= MOST_GPUS:
            option = name.replace("_", "-")
            raise InputError(f"--{option} must be from 1 to {MOST_GPUS:,}, not {count}.")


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


def _unplanned_options(
    options: EngineOptions, shape: Shape | None, version: tuple[int, ...]
) -> EngineOptions:
    """With no plan to carry a warning, refuse the options that would stop vLLM on any GPU."""
    if options.quantization in ("nf4", "int8"):
        raise InputError(kernels.NO_BITSANDBYTES)
    if shape is None:
        return options
    problem = caveats.too_old(shape, version)
    if problem:
        raise InputError(problem)
    if not shape.quantization and options.quantization in formats.READY_MADE:
        raise InputError(f"--quantization {options.quantization}: {caveats.NOT_MADE_WHILE_LOADING}")
    if shape.quantization and options.quantization:
        formats.format_of(shape, options.quantization)  # raises if the two formats differ
    return for_checkpoint(options, shape, version)


def _for_expert_parallel(shape: Shape, engine: str) -> Shape:
    if engine != "vllm":
        raise InputError("--expert-parallel is vLLM's. Leave it out, or use --engine vllm.")
    if not shape.has_experts:
        raise InputError(f"{shape.name} has no experts. Leave --expert-parallel out.")
    return replace(shape, whole_experts=True)


def workload(
    model: Model,
    gpu: GpuSpec | None,
    options: EngineOptions,
    gpus_per_node: int = USUAL_GPUS_PER_NODE,
    engine: str = "vllm",
    release: str | None = None,
    ask_hub: bool = True,
    server: bool = True,
) -> Workload:
    """Describe the model, once. A model that cannot be described is no error here.

    Without `server`, each replica is an engine of its own inside a Python program.
    """
    version = _engine_version(engine, release)
    shape = None
    shape_error = None
    scenario = None
    try:
        if ask_hub or not model.needs_hub:
            shape = model.shape
    except InputError as error:
        shape_error = error
    if shape and options.enable_expert_parallel:
        shape = _for_expert_parallel(shape, engine)
    if shape and options.language_model_only:
        shape = replace(shape, tower=None)
    if shape and server and engine == "vllm":
        options = user_flags.with_reasoning_parser(options, model.reasoning_parser, version)
    if server and tool_parsers.lacks_tool_parser(options):
        name = model.hub_id or PurePath(model.name).name
        options = tool_parsers.with_tool_parser(options, traits.of(model).model_type, name)
    if shape and gpu:
        scenario = scenario_of(shape, gpu, gpus_per_node, engine, version, options)
        scenario = replace(scenario, separate_replicas=not server)
    elif engine == "vllm":
        options = _unplanned_options(options, shape, version)
    return Workload(
        model,
        shape,
        shape_error,
        gpu,
        gpus_per_node,
        engine,
        version,
        options,
        scenario,
        separate_replicas=not server,
    )
