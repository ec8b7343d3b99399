"""What to do with a plan: the changes that would make it fit, and the command that starts it."""

from collections.abc import Iterable
from dataclasses import replace

from shardlab.memory import caveats, command, fit, kernels, search
from shardlab.memory.load import Load
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario, quantized
from shardlab.memory.text import layout_text
from shardlab.memory.weights import Ranks
from shardlab.vllm.engine_options import EngineOptions

# For each engine, from the largest to the smallest.
_SMALLER_FORMATS = {"vllm": ["fp8", "awq"], "transformers": ["int8", "nf4"]}
_SHORTEST_USEFUL_CONTEXT = 1024


def _cheaper_scenarios(scenario: Scenario, ranks: Ranks) -> dict[str, Scenario]:
    """Each option that saves memory, and the scenario with it."""
    cheaper = {}
    if scenario.engine == "vllm" and scenario.cache_number_bytes > 1 and scenario.gpu.native_fp8:
        cheaper["--kv-cache-dtype fp8"] = replace(scenario, cache_dtype="fp8")
    if scenario.shape.quantization:
        return cheaper
    formats = _SMALLER_FORMATS[scenario.engine]
    if scenario.load_time_quantization in formats:
        formats = formats[formats.index(scenario.load_time_quantization) + 1 :]
    for name in formats:
        smaller = quantized(scenario, name)
        shape = smaller.shape
        if not (shape.tp_problem(ranks.tp) or shape.expert_problem(ranks.of_experts)):
            cheaper[f"--quantization {name}"] = smaller
    return cheaper


def _with_room(change: str, result: Plan) -> str:
    return f"{change}: room for {result.requests:.1f} requests"


def _useful_context(scenario: Scenario, load: Load | None) -> int:
    """A shorter context than this is no remedy."""
    if load:
        return load.least_context
    return max(1, min(_SHORTEST_USEFUL_CONTEXT, scenario.context // 8))


def _remedies(scenario: Scenario, plan: Plan, load: Load | None) -> tuple[str, ...]:
    """The cheapest comes first: a flag, then some quality, then more hardware."""
    if plan.verdict == "fits":
        return ()
    remedies = []
    has_kernels = not kernels.obstacles(scenario)  # without them, more memory cures nothing
    if plan.longest_context >= _useful_context(scenario, load) and has_kernels:
        remedies.append(f"--max-model-len {plan.longest_context}: a shorter context")
    ranks = scenario.ranks(plan.tp, plan.replicas)
    for change, cheaper in _cheaper_scenarios(scenario, ranks).items():
        result = fit.evaluate(cheaper, plan.tp, plan.pp, plan.replicas)
        if result.verdict != "fits" or kernels.obstacles(cheaper):
            continue
        remedy = _with_room(change, result)
        backend = kernels.attention_backend(cheaper)
        if backend != kernels.attention_backend(scenario):
            remedy += f"; vLLM then needs --attention-backend {backend}"
        remedies.append(remedy)
    if has_kernels:
        larger = search.fewest_gpus(scenario, allow_tight=False)
        if larger.verdict == "fits":
            remedies.append(_with_room(layout_text(larger), larger))
    return tuple(remedies)


def engine_options(scenario: Scenario, plan: Plan) -> EngineOptions:
    """The options that make the engine start, and do what was planned."""
    backend = kernels.attention_backend(scenario)
    options = scenario.engine_options()
    if scenario.options.gpu_memory_utilization is None and scenario.utilization == 1:
        # Where the cache cannot grow, vLLM lowers its own default, but refuses a given 1.
        options = replace(options, gpu_memory_utilization=None)
    return replace(options, attention_backend=backend, max_num_seqs=plan.max_num_seqs)


def advise(scenario: Scenario, plan: Plan, more_notes: Iterable[str], load: Load | None) -> Plan:
    """`plan`, with its notes, remedies, flags and command."""
    obstacles = tuple(caveats.obstacles(scenario, plan))
    plan = replace(
        plan,
        can_start=plan.requests >= 1 and not obstacles,
        obstacles=obstacles,
        notes=(*obstacles, *caveats.notes(scenario, plan), *more_notes),
        longest_context=fit.longest_context(scenario, plan),
    )
    plan = replace(plan, remedies=_remedies(scenario, plan, load))
    if scenario.engine != "vllm":
        return plan
    plan = replace(plan, flags=tuple(engine_options(scenario, plan).flags(scenario.version)))
    if plan.can_start:
        notes = (*plan.notes, *command.notes(scenario, plan))
        plan = replace(plan, command=command.command(scenario, plan), notes=notes)
    return plan
