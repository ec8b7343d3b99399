"""Stage 6: the plan, with its figures, its notes, its remedies and its command."""

from collections.abc import Sequence
from dataclasses import replace

from shardlab.memory.fit import Fit
from shardlab.memory.layout import context
from shardlab.memory.report import command, notes, reasons
from shardlab.memory.report.obstacles import obstacles_of
from shardlab.memory.report.plan import Estimate, Plan
from shardlab.memory.report.remedies import remedies_for
from shardlab.memory.speed import cost, estimate, ranking, trust
from shardlab.memory.speed.timing import Speed
from shardlab.memory.weights.sizes import Ranks
from shardlab.plumbing.units import GIB


def _ceiling_tokens_per_s(fit: Fit) -> float:
    """Stages take turns, so only tensor parallelism adds bandwidth."""
    one_pass = fit.workload.weights.one_pass(Ranks(fit.tp))
    read_per_token = one_pass.read + one_pass.chosen_share * one_pass.expert_bytes
    return fit.workload.gpu.bandwidth_gb_s * 1e9 / read_per_token


def _for_memory(fit: Fit, goal: reasons.Goal | None) -> Plan:
    workload = fit.workload
    fullest = fit.fullest
    obstacles = tuple(obstacles_of(fit))
    longest_context = context.longest(fit)
    return Plan(
        model=workload.shape.name,
        gpu=workload.gpu.name,
        engine=workload.engine,
        precision=workload.weights.precision,
        verdict=fit.verdict,
        tp=fit.tp,
        pp=fit.pp,
        replicas=fit.replicas,
        nodes=fit.nodes,
        max_model_len=workload.context,
        gpu_memory_gib=workload.gpu.memory_gib,
        budget_gib_per_gpu=fit.budget_bytes / GIB,
        weights_gib=workload.weights.total / GIB,
        weights_gib_per_gpu=fullest.weights / GIB,
        overhead_gib_per_gpu=fullest.overhead / GIB,
        overhead_parts_gib={name: size / GIB for name, size in fullest.overheads.items() if size},
        cache_gib_per_gpu=fit.cache_bytes / GIB,
        request_gib_per_gpu=fullest.request.held / GIB,
        kv_tokens=fit.logged_tokens,
        requests=fit.requests,
        ceiling_tokens_per_s=_ceiling_tokens_per_s(fit),
        parameters=workload.shape.parameters,
        active_parameters=workload.shape.active_parameters,
        expert_parallel=fit.expert_parallel,
        max_num_seqs=fit.max_num_seqs,
        can_start=fit.requests >= 1 and not obstacles,
        notes=(*obstacles, *notes.on_fit(fit), *reasons.why(fit, goal)),
        remedies=tuple(remedies_for(fit, longest_context)),
        flags=command.flags_of(fit) if workload.engine == "vllm" else (),
        longest_context=longest_context,
        obstacles=obstacles,
    )


def _with_speed(plan: Plan, speed: Speed) -> Plan:
    work = speed.work
    fit = work.fit
    low, high = trust.likely_range(work)
    gpu_hours = cost.gpu_hours(speed, work.load.rows) if work.load.rows else None
    parts_ms = {name: 1000 * seconds for name, seconds in speed.parts_s.items() if seconds}
    return replace(
        plan,
        output_tokens_per_s=speed.tokens_per_s,
        output_tokens_per_s_range=(low * speed.tokens_per_s, high * speed.tokens_per_s),
        tpot_ms=1000 * speed.tpot_s,
        gpu_hours=gpu_hours,
        gpu_hours_range=(gpu_hours / high, gpu_hours / low) if gpu_hours else None,
        estimate=Estimate(
            load=work.load,
            total_tokens_per_s=speed.total_tokens_per_s,
            requests_in_flight=work.requests,
            held_back_by=work.held_back_by,
            prefill_ms=1000 * speed.prefill_s,
            tpot_parts_ms=parts_ms,
            limited_by=speed.largest_part,
            extrapolated=trust.extrapolated(fit),
        ),
        ranking=ranking.table(fit.workload, fit.gpus, work.load),
        notes=(*plan.notes, *notes.on_speed(fit, work.load)),
    )


def _with_cost(plan: Plan, fit: Fit) -> Plan:
    site = fit.workload.site
    if site is None or plan.gpu_hours is None or plan.gpu_hours_range is None:
        return plan
    price = cost.price_of_a_gpu_hour(fit, site)
    low, high = plan.gpu_hours_range
    return replace(
        plan,
        cost=price * plan.gpu_hours,
        cost_range=(price * low, price * high),
        cost_unit=site.unit,
        jobs=cost.jobs(fit, site, plan.gpu_hours),
        job_minutes=site.longest_job_minutes,
        notes=(*plan.notes, *notes.on_cost(fit, site)),
    )


def _with_command(plan: Plan, fit: Fit) -> Plan:
    most_gpu_hours = plan.gpu_hours_range[1] if plan.gpu_hours_range else None
    on_command = command.notes(fit, most_gpu_hours)
    return replace(plan, command=command.command(fit), notes=(*plan.notes, *on_command))


def plan_of(fit: Fit, goal: reasons.Goal | None = None, rivals: Sequence[Fit] = ()) -> Plan:
    """`goal` is what the planner chose the layout for, and `rivals` are those that it compared."""
    workload = fit.workload
    plan = _for_memory(fit, goal)
    if workload.load and fit.requests >= 1:
        speed = estimate(fit, workload.load)
        plan = _with_cost(_with_speed(plan, speed), fit)
        plan = replace(plan, notes=(*plan.notes, *reasons.cheaper_but_less_sure(speed, rivals)))
    if plan.can_start and workload.engine == "vllm":
        plan = _with_command(plan, fit)
    return plan
