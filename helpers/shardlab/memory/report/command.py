"""The line that starts a plan: here, through Slurm, or through a site."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from shardlab.memory.fit import Fit, deep_gemm, kernels
from shardlab.memory.inputs.site import SiteValues
from shardlab.memory.layout.needs import JobNeeds, clock, job_needs, needs_of
from shardlab.memory.layout.nodes import notes_on_nodes
from shardlab.memory.workloads import for_checkpoint
from shardlab.plumbing.paths import COURSE, user_path
from shardlab.vllm import commands
from shardlab.vllm.engine_options import EngineOptions
from shardlab.vllm.releases import CUDA_13_DRIVER, VERSION


def engine_options(fit: Fit) -> EngineOptions:
    """The options that make the engine start, and do what was planned."""
    workload = fit.workload
    asked = workload.options
    weights = workload.weights
    cache_dtype = asked.kv_cache_dtype
    if workload.shape.is_sparse and workload.cache.dtype == "fp8":
        cache_dtype = "fp8"  # a checkpoint's own wish reaches vLLM as a name with fewer kernels
    # Where the cache cannot grow, vLLM lowers its own default, but refuses a given 1.
    is_left_to_vllm = asked.gpu_memory_utilization is None and workload.share == 1
    # Unless it is told otherwise, vLLM loads a float32 checkpoint in 16 bits.
    would_be_halved = workload.engine == "vllm" and weights.dtype == "float32"
    names_dtype = would_be_halved or weights.dtype != workload.shape.dtype
    return replace(
        for_checkpoint(asked, workload.shape, workload.version),
        kv_cache_dtype=cache_dtype,
        max_model_len=workload.context,
        gpu_memory_utilization=None if is_left_to_vllm else workload.share,
        dtype=weights.dtype if names_dtype else None,
        quantization=weights.quantized_at_load,
        attention_backend=kernels.attention_backend(workload),
        max_num_seqs=fit.max_num_seqs,
    )


def flags_of(fit: Fit) -> tuple[str, ...]:
    return tuple(engine_options(fit).flags(fit.workload.version))


def _model_argument(name: str) -> str:
    if name.startswith("~"):  # quoted, it would stay as it is
        name = str(user_path(name))
    path = PurePath(name)
    if path.name == "config.json":
        return str(path.parent)
    if path.suffix == ".json":  # a config without its weights, so the user must name the model
        return "MODEL"
    return name


def _on_this_node(fit: Fit, model: str) -> str:
    sizes = commands.parallel_flags(
        tp=fit.tp if fit.tp > 1 else None, pp=fit.pp if fit.pp > 1 else None
    )
    replicas_on_node = min(fit.replicas, fit.workload.gpus_per_node // (fit.tp * fit.pp))
    copies = commands.parallel_flags(replicas=replicas_on_node)
    variables = [f"{name}={value}" for name, value in deep_gemm.variables(fit.workload).items()]
    serve = commands.serve_on_private_socket(model, [*sizes, *flags_of(fit), *copies])
    return " ".join([*variables, serve])


def _through_slurm(fit: Fit, model: str) -> str:
    replicas = fit.ranks.replicas  # one job must start those that share their experts
    gpus = fit.tp * fit.pp * replicas
    nodes = math.ceil(gpus / fit.workload.gpus_per_node)
    needs = job_needs(fit.workload, fit.tp * fit.pp, replicas, nodes)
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
    sizes = commands.parallel_flags(fit.tp, fit.pp)  # both, as the script has its own defaults
    return shlex.join(["sbatch", *request, script, model, *sizes, *flags_of(fit)])


def _job_minutes(site: SiteValues, needs: JobNeeds) -> float:
    return min(max(site.minutes, needs.time_minutes), site.most_minutes)


def _job_options(fit: Fit, site: SiteValues, minutes: float) -> list[str]:
    """The options of `shardlab script` that give the plan's layout."""
    nodes = fit.nodes
    gpus_per_node = fit.gpus // nodes
    options = ["--nodes", str(nodes), "--gpus-per-node", str(gpus_per_node), "--tp", str(fit.tp)]
    if fit.replicas > 1:
        options += ["--replicas", str(fit.replicas)]
    if fit.expert_parallel:
        options.append("--expert-parallel")
    if minutes > site.minutes:
        options += ["--time", clock(int(minutes))]
    return options


def _for_a_file(fit: Fit, site: SiteValues, most_gpu_hours: float) -> str:
    """The job that answers the plan's rows and then ends, with time for the slow estimate."""
    needs = needs_of(fit)
    work_minutes = 60 * most_gpu_hours / fit.gpus
    minutes = min(site.most_minutes, 30 * math.ceil((work_minutes + needs.time_minutes) / 30))
    model = _model_argument(fit.workload.shape.name)
    job = ["--model", model, *(site.script_options or ()), *_job_options(fit, site, minutes)]
    if site.script_flags:
        job += ["--", *site.script_flags]
    return shlex.join(["shardlab", "batch", "IN", "OUT", *job])


def _through_site(fit: Fit, model: str, site: SiteValues) -> str:
    minutes = _job_minutes(site, needs_of(fit))
    job = [model, *(site.script_options or ()), *_job_options(fit, site, minutes)]
    # `script` knows no lengths, and so cannot find the context again.
    if fit.workload.load and "--max-model-len" not in site.script_flags:
        job += ["--max-model-len", str(fit.workload.context)]
    if site.script_flags:
        job += ["--", *site.script_flags]
    if site.practice:  # a plain sbatch does not reach the practice cluster
        return shlex.join(["shardlab", "serve", *job])
    write = shlex.join(["shardlab", "script", *job])
    return f"{write} > job.sbatch && sbatch job.sbatch"


def command(fit: Fit) -> str:
    """A line that works when it is pasted into a shell."""
    workload = fit.workload
    model = _model_argument(workload.shape.name)
    if workload.script_site:
        return _through_site(fit, model, workload.script_site)
    if fit.spans_nodes:
        return _through_slurm(fit, model)
    return _on_this_node(fit, model)


def _notes_at_site(fit: Fit, site: SiteValues, most_gpu_hours: float | None) -> Iterator[str]:
    needs = needs_of(fit)
    gpus = fit.gpus // fit.nodes
    yield from needs.shortfalls(
        _job_minutes(site, needs), gpus * site.memory_gib_per_gpu, gpus * site.cpus_per_gpu
    )
    yield from notes_on_nodes(fit.replicas, fit.gpus, fit.nodes, fit.workload.gpus_per_node)
    if site.lacks_account:
        yield "The site file names no account. If your cluster needs one, give --account."
    yield from site.notes
    if most_gpu_hours and not site.practice:
        yield f"For a file with these rows: {_for_a_file(fit, site, most_gpu_hours)}"


def notes(fit: Fit, most_gpu_hours: float | None) -> Iterator[str]:
    """What the reader must know to use the command."""
    workload = fit.workload
    if workload.version > VERSION:
        major, minor = workload.version
        yield (
            f"The command is for vLLM {major}.{minor}. On NVIDIA's GPUs, that needs driver "
            f"{CUDA_13_DRIVER} or later."
        )
    if workload.script_site:
        yield from _notes_at_site(fit, workload.script_site, most_gpu_hours)
        return
    if not fit.spans_nodes:
        yield from deep_gemm.notes(workload)
    if fit.replicas > 1 and fit.tp * fit.pp > workload.gpus_per_node:
        yield "Submit the job once for each replica."
    elif fit.replicas > 1 and fit.nodes > 1 and not workload.spreads_experts:
        yield (
            "Run the command once on each node, "
            "with fewer replicas on a node that you have only in part."
        )
