"""The line that starts a plan: here, through Slurm, or through a site."""

import math
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from shardlab.memory import deep_gemm
from shardlab.memory.needs import JobNeeds, clock, job_needs
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario, SiteChoice
from shardlab.plumbing.paths import COURSE, user_path
from shardlab.vllm import commands
from shardlab.vllm.releases import CUDA_13_DRIVER, VERSION


def _model_argument(name: str) -> str:
    if name.startswith("~"):  # quoted, it would stay as it is
        name = str(user_path(name))
    path = PurePath(name)
    if path.name == "config.json":
        return str(path.parent)
    if path.suffix == ".json":  # a config without its weights, so the user must name the model
        return "MODEL"
    return name


def _on_this_node(scenario: Scenario, plan: Plan, model: str) -> str:
    sizes = commands.parallel_flags(
        tp=plan.tp if plan.tp > 1 else None, pp=plan.pp if plan.pp > 1 else None
    )
    replicas_on_node = min(plan.replicas, scenario.gpus_per_node // (plan.tp * plan.pp))
    copies = commands.parallel_flags(replicas=replicas_on_node)
    variables = [f"{name}={value}" for name, value in deep_gemm.variables(scenario).items()]
    serve = commands.serve_on_private_socket(model, [*sizes, *plan.flags, *copies])
    return " ".join([*variables, serve])


def _needs_of(scenario: Scenario, plan: Plan) -> JobNeeds:
    return job_needs(scenario, plan.tp * plan.pp, plan.replicas, plan.nodes)


def _joined_replicas(scenario: Scenario, plan: Plan) -> int:
    """The replicas that one command must start, because they hold the experts between them."""
    return scenario.ranks(plan.tp, plan.replicas).replicas


def _spans_nodes(scenario: Scenario, plan: Plan) -> bool:
    return plan.tp * plan.pp * _joined_replicas(scenario, plan) > scenario.gpus_per_node


def _through_slurm(scenario: Scenario, plan: Plan, model: str) -> str:
    replicas = _joined_replicas(scenario, plan)
    gpus = plan.tp * plan.pp * replicas
    nodes = math.ceil(gpus / scenario.gpus_per_node)
    needs = job_needs(scenario, plan.tp * plan.pp, replicas, nodes)
    request = [
        f"--nodes={nodes}",
        f"--gpus-per-node={gpus // nodes}",
        f"--time={clock(needs.time_minutes)}",
        f"--mem={needs.memory_gib}G",
        f"--cpus-per-task={needs.cpus}",
    ]
    variables = [f"REPLICAS={replicas}"] if replicas > 1 else []
    if needs.longer_ready_timeout_s:
        variables.append(f"READY_TIMEOUT_S={needs.longer_ready_timeout_s}")
    request.append(",".join(["--export=ALL", *variables]))  # some sites pass on none by default
    script = str(COURSE / "slurm/serve.sbatch")
    sizes = commands.parallel_flags(plan.tp, plan.pp)  # both, as the script has its own defaults
    return shlex.join(["sbatch", *request, script, model, *sizes, *plan.flags])


def _job_minutes(site: SiteChoice, needs: JobNeeds) -> float:
    return min(max(site.minutes, needs.time_minutes), site.most_minutes)


def _job_options(plan: Plan, site: SiteChoice, minutes: float) -> list[str]:
    """The options of `shardlab script` that give the plan's layout."""
    nodes = plan.nodes
    while plan.replicas > 1 and plan.replicas % nodes:  # every node has as many replicas
        nodes += 1
    gpus_per_node = plan.tp * plan.pp * plan.replicas // nodes
    options = ["--nodes", str(nodes), "--gpus-per-node", str(gpus_per_node), "--tp", str(plan.tp)]
    if plan.replicas > 1:
        options += ["--replicas", str(plan.replicas)]
    if plan.expert_parallel:
        options.append("--expert-parallel")
    if minutes > site.minutes:
        options += ["--time", clock(int(minutes))]
    return options


def _for_a_file(scenario: Scenario, plan: Plan, site: SiteChoice) -> str:
    """The job that answers the plan's rows and then ends, with time for the slow estimate."""
    assert plan.gpu_hours_range
    needs = _needs_of(scenario, plan)
    work_minutes = 60 * plan.gpu_hours_range[1] / (plan.tp * plan.pp * plan.replicas)
    minutes = min(site.most_minutes, 30 * math.ceil((work_minutes + needs.time_minutes) / 30))
    model = _model_argument(scenario.shape.name)
    job = ["--model", model, *site.options, *_job_options(plan, site, minutes)]
    if site.flags:
        job += ["--", *site.flags]
    return shlex.join(["shardlab", "batch", "IN", "OUT", *job])


def _through_site(scenario: Scenario, plan: Plan, model: str, site: SiteChoice) -> str:
    minutes = _job_minutes(site, _needs_of(scenario, plan))
    job = [model, *site.options, *_job_options(plan, site, minutes)]
    if plan.estimate and "--max-model-len" not in site.flags:  # `script` knows no lengths
        job += ["--max-model-len", str(plan.max_model_len)]
    if site.flags:
        job += ["--", *site.flags]
    if site.practice:  # a plain sbatch does not reach the practice cluster
        return shlex.join(["shardlab", "serve", *job])
    write = shlex.join(["shardlab", "script", *job])
    return f"{write} > job.sbatch && sbatch job.sbatch"


def command(scenario: Scenario, plan: Plan) -> str:
    """A line that works when it is pasted into a shell."""
    model = _model_argument(scenario.shape.name)
    if scenario.site:
        return _through_site(scenario, plan, model, scenario.site)
    if _spans_nodes(scenario, plan):
        return _through_slurm(scenario, plan, model)
    return _on_this_node(scenario, plan, model)


def _notes_at_site(scenario: Scenario, plan: Plan, site: SiteChoice) -> Iterator[str]:
    needs = _needs_of(scenario, plan)
    gpus = plan.tp * plan.pp * plan.replicas // plan.nodes
    yield from needs.shortfalls(
        _job_minutes(site, needs), gpus * site.memory_gib_per_gpu, gpus * site.cpus_per_gpu
    )
    if site.lacks_account:
        yield "The site file names no account. If your cluster needs one, give --account."
    yield from site.notes
    if plan.gpu_hours_range and not site.practice:
        yield f"For a file with these rows: {_for_a_file(scenario, plan, site)}"


def notes(scenario: Scenario, plan: Plan) -> Iterator[str]:
    """What the reader must know to use the command."""
    if scenario.engine == "vllm" and scenario.version > VERSION:
        major, minor = scenario.version
        yield (
            f"The command is for vLLM {major}.{minor}. On NVIDIA's GPUs, that needs driver "
            f"{CUDA_13_DRIVER} or later."
        )
    if not scenario.site and not _spans_nodes(scenario, plan):
        yield from deep_gemm.notes(scenario)
    if scenario.site:
        yield from _notes_at_site(scenario, plan, scenario.site)
    elif plan.replicas > 1 and plan.tp * plan.pp > scenario.gpus_per_node:
        yield "Submit the job once for each replica."
    elif plan.replicas > 1 and plan.nodes > 1 and not scenario.spreads_experts:
        yield (
            "Run the command once on each node, "
            "with fewer replicas on a node that you have only in part."
        )
