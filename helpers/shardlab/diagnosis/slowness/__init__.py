"""Warnings about a job that works, but more slowly than it could. Each needs lines that show it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shardlab.diagnosis.advice.remedies import fitted
from shardlab.diagnosis.findings import Finding
from shardlab.diagnosis.reading.arguments import Arguments
from shardlab.diagnosis.slowness.clues import Clue, Clues

_MANY_PREEMPTIONS = 10
_LASTING = 2  # reports of the load, which vLLM writes every ten seconds
_FULL_PERCENT = 85  # vLLM admits no prompt for which it lacks room, so it rarely reports 100
_HALF_PERCENT = 50
_NCCL_HOST = re.compile(r"([\w.-]+):\d+:\d+ \[\d+\] NCCL INFO")
_MORE_CACHE = (
    "Give the cache more room: <<a higher --gpu-memory-utilization (or --kv-cache-memory-bytes, "
    "if you set it) | --kv-cache-dtype fp8 | quantized weights | or more GPUs>>."
)


def _warning(clue: Clue, title: str, cause: str, fix: str) -> Finding:
    return Finding(clue.line, clue.text, cause, fix, title, clue.process)


def _why_several_nodes(clues: Clues) -> str | None:
    """What shows that one engine's ranks are on several nodes."""
    counts = clues.all("nccl nodes")
    if counts:
        most = max(counts, key=lambda clue: clue.numbers)
        return f"line {most.line} counts {most.numbers[0]} nodes" if most.numbers[0] > 1 else None
    for clue in clues.all("nodes"):
        if clue.numbers[0] > 1:
            return f"line {clue.line} asks for {clue.numbers[0]} nodes"
    hosts = {host for clue in clues.all("nccl rank") for host in _NCCL_HOST.findall(clue.text)}
    if len(hosts) > 1:
        return f"ranks write from {len(hosts)} hosts"
    remote = clues.first("remote worker")
    return f"line {remote.line} is from a Ray worker on another node" if remote else None


def _tcp(clues: Clues) -> Iterator[Finding]:
    if clues.first("script's transport"):  # the job script knows whether the nodes share an engine
        clue, why = clues.first("script's tcp warning"), "the job script reports it"
    else:
        clue, why = clues.first("tcp", "tcp channel"), _why_several_nodes(clues) or ""
    if clue and why:
        yield _warning(
            clue,
            "NCCL uses TCP between nodes",
            f"The job has several nodes ({why}), and NCCL sends between them over TCP sockets, "
            "not over InfiniBand or Slingshot. Every message between nodes is then much slower.",
            "Run ibv_devinfo or fi_info on a node. If it lists a device, NCCL cannot use it: unset "
            "NCCL_IB_DISABLE and NCCL_NET, and ask the site which libraries or plug-in a job or "
            "container needs. If it lists none, the cluster has only Ethernet: use pipeline "
            "parallelism between nodes, or a model that fits into one node.",
        )


def _tp_between_nodes(clues: Clues) -> Iterator[Finding]:
    nodes, tp = clues.setting("nodes") or 1, clues.setting("tp") or 1
    gpus = tp * (clues.setting("pp") or 1) * (clues.setting("replicas") or 1)
    clue = clues.first("ray's tp warning")
    if clue is None and tp > 1 and tp * nodes > gpus:
        clue = clues.all("tp")[-1]
    if clue:
        yield _warning(
            clue,
            "Tensor parallelism between nodes",
            "One tensor-parallel group has GPUs in several nodes, so two all-reduces in every "
            "layer cross the network. That is fast enough only on a very fast network.",
            "Set --tensor-parallel-size to the GPUs of one node, and --pipeline-parallel-size to "
            "the number of nodes. Measure both layouts with vllm bench serve.",
        )


def _tp_on_pcie(clues: Clues) -> Iterator[Finding]:
    clue = clues.first("tp on pcie")
    if clue:
        yield _warning(
            clue,
            "Tensor parallelism over PCIe",
            "More than two GPUs share each layer, and they have no NVLink. Under a high load, "
            "their all-reduces can take more time than the arithmetic.",
            "For throughput, try a smaller --tensor-parallel-size, with pipeline stages or "
            "replicas on the other GPUs. For one user, the present layout may be the fastest.",
        )


def _preemption(clues: Clues) -> Iterator[Finding]:
    in_reports = clues.all("preemptions")
    counters = clues.all("all preemptions", "preemptions metric")
    total = max([sum(clue.numbers[0] for clue in in_reports), *(c.numbers[0] for c in counters)])
    if total >= _MANY_PREEMPTIONS:
        yield _warning(
            next(clue for clue in sorted(in_reports + counters) if clue.numbers[0]),
            "Requests are preempted again and again",
            f"vLLM has preempted running requests at least {total} times, because the KV cache "
            "was full. It computes each of them again, and their answers pause until then.",
            f"{_MORE_CACHE} Or lower --max-num-seqs, so that requests wait before they start.",
        )


def _full_cache(clues: Clues) -> Iterator[Finding]:
    reports = [clue for clue in clues.all("queue") if clue.numbers[2] >= _FULL_PERCENT]
    if len(reports) >= _LASTING:
        running = max(clue.numbers[0] for clue in reports)
        yield _warning(
            reports[0],
            "KV cache too small for the load",
            f"In {len(reports)} reports, requests waited while the KV cache was full, with at most "
            f"{running} running. Some may also have been preempted: vllm:num_preemptions_total on "
            "the server's /metrics page counts those.",
            f"{_MORE_CACHE} Or lower --max-num-seqs, which stops preemptions but not the queue. "
            "In a batch job, a queue does no harm if many requests are running.",
        )


def _batch_limit(clues: Clues) -> Iterator[Finding]:
    limit = clues.setting("batch limit")
    reports = [
        clue
        for clue in clues.all("queue")
        if clue.numbers[0] == limit and clue.numbers[2] < _HALF_PERCENT
    ]
    if len(reports) >= _LASTING:
        yield _warning(
            reports[0],
            "The batch limit keeps requests waiting",
            f"In {len(reports)} reports, requests waited although the KV cache was less than half "
            f"full. Each time {limit} were running, which is the value of --max-num-seqs.",
            "Raise --max-num-seqs. The throughput rises, and each answer becomes a little slower.",
        )


def _offloading(clues: Clues) -> Iterator[Finding]:
    in_vllm = clues.first("offloaded", "offloaded bytes", "offloaded layers")
    clue = in_vllm or clues.first("offloaded by accelerate")
    if clue:
        how = "model.hf_device_map shows where each layer is, and max_memory sets the limits."
        yield _warning(
            clue,
            "Weights are offloaded",
            "Some weights are in main memory or on disk, and are fetched for every step. That is "
            "usually many times slower than reading a GPU's own memory.",
            "Use more GPUs, or a quantized or smaller model; shardlab plan shows what fits. "
            + ("Then remove --cpu-offload-gb or the --offload flags." if in_vllm else how),
        )


def _gpu_settings(clues: Clues) -> Iterator[Finding]:
    eager = clues.first("eager", "eager note")
    if eager and not clues.first("cpu"):
        yield _warning(
            eager,
            "Eager mode is on",
            "With --enforce-eager, vLLM uses no CUDA graphs, and starts every kernel from Python. "
            "Decode is then slower, most of all for small models and mixtures of experts.",
            "Remove --enforce-eager (enforce_eager in Python), unless the model fails without "
            "it. The start then takes longer, and the graphs need some GPU memory.",
        )
    float32 = clues.first("float32")
    if float32 and clues.first("gpu"):
        yield _warning(
            float32,
            "The model runs in float32",
            "In float32 the weights and the cache take twice the memory, and every step reads "
            "twice as much. Matrix arithmetic is also several times slower.",
            "Use --dtype bfloat16. On a T4, use --dtype float16 if the model allows it.",
        )


def _slow_kernels(clues: Clues) -> Iterator[Finding]:
    clue = clues.first("no fast kernels")
    if clue:
        yield _warning(
            clue,
            "Recurrent layers run without their kernels",
            "transformers lacks the packages with the fast kernels for this model's recurrent "
            "layers, and computes them in plain PyTorch.",
            "Install the packages that the message names, or run the model with vLLM.",
        )


# What usually costs the most comes first.
_RULES = (
    _offloading,
    _tcp,
    _tp_between_nodes,
    _preemption,
    _full_cache,
    _batch_limit,
    _gpu_settings,
    _slow_kernels,
    _tp_on_pcie,
)


def warnings(clues: Clues, arguments: Arguments) -> tuple[Finding, ...]:
    """The warnings that the clues allow, each with a fix that suits the job's settings."""
    found = []
    for rule in _RULES:
        for warning in rule(clues):
            fix = fitted(warning.fix, arguments.at(warning.line))
            found.append(replace(warning, fix=fix))
    return tuple(found)
