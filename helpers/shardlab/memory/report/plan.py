"""A plan, and its text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardlab.memory.fit import Fit
from shardlab.memory.inputs.load import Load
from shardlab.memory.speed.ranking import Ranked


@dataclass(frozen=True)
class Estimate:
    """What stands behind a plan's speed."""

    load: Load
    total_tokens_per_s: float  # of all replicas
    requests_in_flight: float  # in one replica
    held_back_by: str | None  # why a replica takes no more, unless no more are sent
    prefill_ms: float  # of one prompt, without any wait in the queue
    tpot_parts_ms: dict[str, float]
    limited_by: str  # the largest part of a request's time
    extrapolated: tuple[str, ...]  # what this plan has, and the fitted runs lack


@dataclass(frozen=True)
class Plan:
    """A calculated plan. Printing it gives the text of `shardlab plan`.

    The figures are for one replica, unless they say otherwise. The fields from
    `output_tokens_per_s` on need the lengths of prompts and answers, and room for one request.

    Attributes:
        model: The Hub id, or the path as it was given.
        gpu: The GPU's name in `GPUS`.
        engine: "vllm" or "transformers".
        precision: The format or the number type of the weights.
        verdict: "fits", "tight", "cache-too-small", "does-not-fit" or "cache-not-counted".
        tp: The GPUs among which each layer is divided.
        pp: The pipeline stages. For transformers, the GPUs of its `device_map`.
        replicas: The copies of the TP x PP engine.
        nodes: The nodes that all replicas take.
        max_model_len: The context: the most tokens of one request's prompt and answer.
        gpu_memory_gib: The visible memory of one GPU.
        budget_gib_per_gpu: What the engine may use of that.
        weights_gib: The weights of the whole model, counted once.
        weights_gib_per_gpu: The weights on the fullest GPU. The next four are for that GPU too.
        overhead_gib_per_gpu: The estimated working memory.
        overhead_parts_gib: That overhead, by the name of each part.
        cache_gib_per_gpu: What is left for the cache. It is negative where memory is lacking.
        request_gib_per_gpu: What one request of `max_model_len` takes of that.
        kv_tokens: The size of the whole engine's cache, as this version of vLLM would log it.
        requests: How many requests of `max_model_len` fit at the same time.
        ceiling_tokens_per_s: The most tokens a second for one request, from memory bandwidth alone.
        parameters: All the model's parameters.
        active_parameters: In a mixture of experts, those that one token passes. Otherwise all.
        expert_parallel: Whether each GPU holds whole experts.
        max_num_seqs: The most requests in one step, or None if that is left to vLLM.
        can_start: Whether it fits, and we know of nothing else that stops the engine.
        notes: What else the reader should know.
        remedies: Single changes, each of which would make it fit.
        command: The line that starts it, if vLLM can start it.
        flags: vLLM's flags, apart from the model and the layout.
        longest_context: `max_model_len` if that fits, else the longest context that does, else 0.
        obstacles: The first notes: what stops the engine, apart from memory.
        output_tokens_per_s: The estimated throughput, with the time for prefill.
        output_tokens_per_s_range: Its likely lowest and highest value.
        tpot_ms: The estimated time between two tokens of one answer.
        gpu_hours: For the rows, on all GPUs, without the start.
        gpu_hours_range: Their likely lowest and highest value.
        cost: The site's bill for the rows, with any idle GPUs that it charges for.
        cost_range: Its likely lowest and highest value.
        cost_unit: The unit of that bill.
        jobs: How many jobs the rows take at the site, each with its own start.
        job_minutes: The time limit of each of those jobs.
        estimate: What stands behind the speed.
        ranking: The layouts that fit on these GPUs. The best for the load comes first.
    """

    model: str
    gpu: str
    engine: str
    precision: str
    verdict: str
    tp: int
    pp: int
    replicas: int
    nodes: int
    max_model_len: int
    gpu_memory_gib: float
    budget_gib_per_gpu: float
    weights_gib: float
    weights_gib_per_gpu: float
    overhead_gib_per_gpu: float
    overhead_parts_gib: dict[str, float]
    cache_gib_per_gpu: float
    request_gib_per_gpu: float
    kv_tokens: int
    requests: float
    ceiling_tokens_per_s: float
    parameters: int
    active_parameters: int
    expert_parallel: bool
    max_num_seqs: int | None
    can_start: bool = False
    notes: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    command: str | None = None
    flags: tuple[str, ...] = ()
    longest_context: int = 0
    obstacles: tuple[str, ...] = ()
    output_tokens_per_s: float | None = None
    output_tokens_per_s_range: tuple[float, float] | None = None
    tpot_ms: float | None = None
    gpu_hours: float | None = None
    gpu_hours_range: tuple[float, float] | None = None
    cost: float | None = None
    cost_range: tuple[float, float] | None = None
    cost_unit: str | None = None
    jobs: int | None = None
    job_minutes: float | None = None
    estimate: Estimate | None = None
    ranking: tuple[Ranked, ...] = ()

    def __str__(self) -> str:
        return plan_text(self)


def split_text(tp: int, pp: int, replicas: int, expert_parallel: bool) -> str:
    """Such as "2 replicas, each TP 4, PP 1"."""
    text = f"TP {tp}, PP {pp}"
    if replicas > 1:
        text = f"{replicas} replicas, each {text}"
    return f"expert parallel, {text}" if expert_parallel else text


def gpus_text(layout: Plan | Fit, gpu: str, engine: str) -> str:
    """Such as "8 x L4 on 2 nodes (TP 4, PP 2)"."""
    gpus = layout.tp * layout.pp * layout.replicas
    text = f"{gpus} x {gpu}"
    if layout.nodes > 1:
        text += f" on {layout.nodes} nodes"
    if gpus == 1:
        return text
    split = "split by layers"
    if engine == "vllm":
        split = split_text(layout.tp, layout.pp, layout.replicas, layout.expert_parallel)
    elif layout.replicas > 1 and layout.pp > 1:
        split = f"{layout.replicas} replicas, each {split}"
    elif layout.replicas > 1:
        split = f"{layout.replicas} replicas"
    return f"{text} ({split})"


def layout_text(plan: Plan) -> str:
    return gpus_text(plan, plan.gpu, plan.engine)


def _table(plan: Plan) -> list[str]:
    rows = {
        "visible memory": plan.gpu_memory_gib,
        "- outside the engine's share": plan.gpu_memory_gib - plan.budget_gib_per_gpu,
        "- weights": plan.weights_gib_per_gpu,
    }
    for name, gib in plan.overhead_parts_gib.items():
        rows[f"- {name} (estimated)"] = gib
    left_for = "the KV cache" if plan.engine == "vllm" else "cache and activations"
    rows[f"= left for {left_for}"] = plan.cache_gib_per_gpu

    heading = f"  {'On the fullest GPU (calculated)':<34}{'GiB':>8}"
    return [heading, *(f"  {name:<34}{gib:>8.2f}" for name, gib in rows.items() if gib)]


def capacity_text(plan: Plan) -> str:
    """How much the plan's cache holds."""
    if plan.engine == "transformers":
        rows = int(plan.requests)
        return f"At {plan.max_model_len:,} tokens a row, the largest batch size is {rows}."
    cache = "Each replica's cache" if plan.replicas > 1 else "The cache"
    requests = int(10 * plan.requests) / 10  # rounded down, so that 0.96 does not read as 1.0
    return (
        f"{cache} holds {plan.kv_tokens:,} tokens: {requests} requests of {plan.max_model_len:,}."
    )


def _conclusion(plan: Plan) -> list[str]:
    capacity = capacity_text(plan)
    verdicts = {
        "fits": f"FITS. {capacity}",
        "tight": f"TIGHT. {capacity} With a little more overhead, it would not fit.",
        "cache-too-small": f"CACHE TOO SMALL. {capacity}",
        "does-not-fit": "DOES NOT FIT. Weights and overhead leave no room for a cache.",
        "cache-not-counted": "THE WEIGHTS FIT. The cache is not counted, so it may need more GPUs.",
    }
    lines = [verdicts[plan.verdict]]
    if plan.requests >= 1:
        if not plan.can_start:
            lines.append(f"But {plan.engine} will not start it as it stands; see the first note.")
        if not plan.estimate:
            lines.append(
                f"Ceiling from memory bandwidth: {plan.ceiling_tokens_per_s:,.0f} tokens a second "
                "for one request."
            )
    elif plan.obstacles:
        lines.append(f"Even with room, {plan.engine} would not start it; see the first note.")
    if plan.remedies:
        lines.append("Any one of these makes it fit:")
        lines += [f"  {remedy}" for remedy in plan.remedies]
    elif plan.verdict not in ("fits", "cache-not-counted") and not plan.obstacles:
        lines.append(
            "No single change makes it fit. "
            "Combine fewer bits, a shorter context and more or larger GPUs."
        )
    return lines


def _rounded(number: float) -> str:
    """To two digits, which is more than an estimate knows."""
    two_digits = float(f"{number:.2g}")
    return f"{two_digits:,.0f}" if two_digits >= 10 else f"{two_digits:.4f}".rstrip("0").rstrip(".")


def _with_range(middle: float, low: float, high: float) -> str:
    return f"{_rounded(middle)} (likely {_rounded(low)} to {_rounded(high)})"


def _speed_rows(plan: Plan, estimate: Estimate) -> Iterator[tuple[str, str]]:
    assert plan.output_tokens_per_s
    assert plan.output_tokens_per_s_range
    assert plan.tpot_ms
    total = estimate.total_tokens_per_s
    low, high = (end / plan.output_tokens_per_s for end in plan.output_tokens_per_s_range)
    in_all = ", in all" if plan.replicas > 1 else ""
    yield f"output tokens a second{in_all}", _with_range(total, low * total, high * total)
    tpot = plan.tpot_ms
    yield "ms for a token (TPOT)", _with_range(tpot, tpot / high, tpot / low)
    yield "ms for a prompt's prefill", _rounded(estimate.prefill_ms)

    in_flight = f"{estimate.requests_in_flight:,.0f}"
    if plan.replicas > 1:
        in_flight += " in each replica"
    if estimate.held_back_by:
        in_flight += f"; {estimate.held_back_by} allows no more"
    yield "requests in flight (half answered)", in_flight
    yield "most time goes to", estimate.limited_by
    if plan.gpu_hours and plan.gpu_hours_range:
        rows = f"{estimate.load.rows:,} rows"
        yield f"GPU-hours for {rows}", _with_range(plan.gpu_hours, *plan.gpu_hours_range)
        gpus = plan.tp * plan.pp * plan.replicas
        yield "hours, without the start", _rounded(plan.gpu_hours / gpus)
    if plan.cost and plan.cost_range:
        yield f"billed here, in {plan.cost_unit}", _with_range(plan.cost, *plan.cost_range)
    if plan.jobs and plan.job_minutes:
        yield f"jobs of {_rounded(plan.job_minutes / 60)} h, the time limit", f"{plan.jobs:,}"


def _ranking(plan: Plan) -> list[str]:
    names = [
        split_text(row.tp, row.pp, row.replicas, row.expert_parallel)
        + (" (extrapolated)" if row.extrapolated else "")
        for row in plan.ranking
    ]
    heading = f"Tokens a second on {plan.tp * plan.pp * plan.replicas} GPUs"
    width = max(map(len, [heading, *names]))
    lines = [f"  {heading:<{width}}  this load  one user"]
    for name, row in zip(names, plan.ranking, strict=True):
        speeds = f"{_rounded(row.total_tokens_per_s):>9}  {_rounded(row.one_user_tokens_per_s):>8}"
        lines.append(f"  {name:<{width}}  {speeds}")
    totals = [row.total_tokens_per_s for row in plan.ranking]
    if totals != sorted(totals, reverse=True):
        lines.append("  A layout with more extrapolated parts is listed lower, as it is less sure.")
    return lines


def _speed(plan: Plan) -> list[str]:
    estimate = plan.estimate
    if estimate is None:
        return []
    load = estimate.load
    sent = f"{load.at_once:,} at a time" if load.concurrency else "as many at a time as possible"
    lines = [
        "",
        f"Estimated speed, for {load.input_tokens:,} tokens in and {load.output_tokens:,} out, "
        f"{sent}:",
        *(f"  {name:<34} {value}" for name, value in _speed_rows(plan, estimate)),
    ]
    if estimate.extrapolated:
        lines.append(
            "EXTRAPOLATED, so the range is wider: few or none of the published runs behind this "
            f"estimate have {', or '.join(estimate.extrapolated)}."
        )
    if len(plan.ranking) > 1:
        lines += ["", *_ranking(plan)]
    return [*lines, ""]


def _parameters_text(plan: Plan) -> str:
    text = f"{plan.parameters / 1e9:,.{1 if plan.parameters >= 1e9 else 2}f} billion parameters"
    if plan.active_parameters < plan.parameters:
        text += f", of which {plan.active_parameters / 1e9:,.1f} billion are active for one token"
    return text


def plan_text(plan: Plan, with_command: bool = True) -> str:
    """The text of `shardlab plan`."""
    lines = [
        f"{plan.model}: {plan.weights_gib:,.1f} GiB of weights in {plan.precision}",
        *([_parameters_text(plan)] if plan.parameters else []),
        f"{plan.engine} on {layout_text(plan)}",
        "",
        *_table(plan),
        "",
        *_conclusion(plan),
        *_speed(plan),
        *(f"Note: {note}" for note in plan.notes),
    ]
    if with_command and plan.command:
        lines.append(f"To start it: {plan.command}")
    return "\n".join(lines)


def objection(plan: Plan, remedies: Sequence[str] = ()) -> str:
    """In one sentence, why a plan that cannot start does not, and what to try.

    `remedies` replace the plan's own, for a command that has other options.
    """
    cannot_start = f"By the plan, this cannot start on {plan.tp * plan.pp} x {plan.gpu}"
    if plan.obstacles and (plan.requests >= 1 or not plan.remedies):
        return f"{cannot_start}: {plan.obstacles[0]}"
    ways = "; or ".join(remedies or plan.remedies) or "fewer bits, a shorter context and more GPUs"
    return f"{cannot_start}: it does not fit in memory. Try {ways}."
