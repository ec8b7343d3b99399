"""A plan with its speed and its cost, and how far they can be trusted."""

from collections.abc import Iterator
from dataclasses import replace

from shardlab.memory import fit
from shardlab.memory import work as memory_work
from shardlab.memory.load import Load
from shardlab.memory.result import Estimate, Plan
from shardlab.memory.scenario import Scenario
from shardlab.memory.speed import NARROW_RANGE, RANGE, of
from shardlab.memory.terms import ASSUMED_GBIT

# Those with enough published runs in the fit.
FITTED_GPUS = frozenset(
    {
        "A100-40GB",
        "A100-80GB",
        "H100-80GB",
        "H200",
        "B200",
        "MI300X",
        "RTX-4090",
        "RTX-5090",
        "RTX-PRO-6000",
    }
)
_EXTRAPOLATED_WIDENING = (0.5, 1.2)  # a judgement: what the model lacks mostly costs time
_SECONDS_PER_HOUR = 3600
_SEVERAL_NODES = "several nodes"


def _outside_the_fit(scenario: Scenario, plan: Plan) -> Iterator[str]:
    shared_experts = scenario.spreads_experts and plan.replicas > 1
    if scenario.gpu.name not in FITTED_GPUS:
        yield f"the {scenario.gpu.name}"
    if plan.pp > 1:
        yield "pipeline stages"
    if shared_experts:
        yield "replicas that share experts"
    if plan.tp * plan.pp * (plan.replicas if shared_experts else 1) > scenario.gpus_per_node:
        yield _SEVERAL_NODES
    if "fp4" in plan.precision and plan.precision != "mxfp4":
        yield "NVFP4"
    if scenario.options.enforce_eager:
        yield "--enforce-eager"


def work_of(scenario: Scenario, tp: int, pp: int, load: Load) -> memory_work.Work:
    """One engine's work, which a fit times again and again."""
    return memory_work.of(scenario, fit.evaluate(scenario, tp, pp), load)


def _working_replicas(plan: Plan, load: Load) -> int:
    return min(plan.replicas, load.at_once or plan.replicas)


def with_speed(scenario: Scenario, plan: Plan, load: Load) -> Plan:
    """`plan` must have room for a request."""
    work = memory_work.of(scenario, plan, load)
    speed = of(work)
    extrapolated = tuple(_outside_the_fit(scenario, plan))
    low, high = NARROW_RANGE if work.is_well_known and not extrapolated else RANGE
    if extrapolated:
        low, high = low * _EXTRAPOLATED_WIDENING[0], high * _EXTRAPOLATED_WIDENING[1]

    parts_ms = {name: 1000 * seconds for name, seconds in speed.parts_s.items() if seconds}
    plan = replace(
        plan,
        output_tokens_per_s=speed.tokens_per_s,
        output_tokens_per_s_range=(low * speed.tokens_per_s, high * speed.tokens_per_s),
        tpot_ms=1000 * speed.tpot_s,
        estimate=Estimate(
            load=load,
            total_tokens_per_s=_working_replicas(plan, load) * speed.tokens_per_s,
            requests_in_flight=work.requests,
            held_back_by=work.held_back_by,
            prefill_ms=1000 * speed.prefill_s,
            tpot_parts_ms=parts_ms,
            limited_by=speed.largest_part,
            extrapolated=extrapolated,
        ),
    )
    if load.rows is None:
        return plan
    assert plan.estimate
    hours = load.rows * load.output_tokens / plan.estimate.total_tokens_per_s / _SECONDS_PER_HOUR
    gpu_hours = hours * plan.tp * plan.pp * plan.replicas
    return replace(plan, gpu_hours=gpu_hours, gpu_hours_range=(gpu_hours / high, gpu_hours / low))


def notes(scenario: Scenario, plan: Plan, load: Load) -> Iterator[str]:
    if scenario.context < load.least_context:
        yield (
            f"vLLM refuses a request of more than {scenario.context:,} tokens here, and your mean "
            f"is {load.tokens:,}. Give your longest request as --max-model-len, to see if it fits."
        )
    if not plan.estimate or _SEVERAL_NODES not in plan.estimate.extrapolated:
        return
    network = scenario.network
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
