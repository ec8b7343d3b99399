"""A plan as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardlab.memory.result import Estimate, Plan


def split_text(tp: int, pp: int, replicas: int, expert_parallel: bool) -> str:
    """Such as "2 replicas, each TP 4, PP 1"."""
    text = f"TP {tp}, PP {pp}"
    if replicas > 1:
        text = f"{replicas} replicas, each {text}"
    return f"expert parallel, {text}" if expert_parallel else text


def layout_text(plan: Plan) -> str:
    """Such as "8 x L4 on 2 nodes (TP 4, PP 2)"."""
    gpus = plan.tp * plan.pp * plan.replicas
    text = f"{gpus} x {plan.gpu}"
    if plan.nodes > 1:
        text += f" on {plan.nodes} nodes"
    if gpus == 1:
        return text
    split = "split by layers"
    if plan.engine == "vllm":
        split = split_text(plan.tp, plan.pp, plan.replicas, plan.expert_parallel)
    elif plan.replicas > 1 and plan.pp > 1:
        split = f"{plan.replicas} replicas, each {split}"
    elif plan.replicas > 1:
        split = f"{plan.replicas} replicas"
    return f"{text} ({split})"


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


def report(plan: Plan, with_command: bool = True) -> str:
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
