"""Warnings about a job that works. The lines are written after vLLM's and NCCL's source."""

import json

import pytest

from shardlab import diagnosis
from shardlab.cli import main
from shardlab.diagnosis.reading.blocks import BLOCK

WORKS = (
    'INFO:     Application startup complete.\nINFO:     "POST /v1/completions HTTP/1.1" 200 OK\n'
)
TCP = "NCCL uses TCP between nodes"
CACHE = "KV cache too small for the load"
PREEMPTED = "Requests are preempted again and again"
SPANS = "Tensor parallelism between nodes"


def nccl(host, message):
    return f"{host}:4210:4290 [0] NCCL INFO {message}"


def load(running, waiting, usage, more=""):
    return (
        "INFO 03-02 10:00:10 [loggers.py:335] Engine 000: Avg prompt throughput: 9.0 tokens/s, Avg "
        f"generation throughput: 80.1 tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, "
        f"{more}GPU KV cache usage: {usage}%, Prefix cache hit rate: 0.0%"
    )


def arguments(**given):
    return f"(APIServer pid=41) INFO 03-02 10:00:00 [utils.py:233] non-default args: {given}"


def config(dtype="bfloat16", eager=False, device="cuda"):
    return (
        "INFO 03-02 10:00:01 [core.py:134] Initializing a V1 LLM engine (v0.32.0) with config: "
        f"model='{'m' * 400}', dtype=torch.{dtype}, max_seq_len=4096, enforce_eager={eager}, "
        f"kv_cache_dtype=auto, device_config={device}, seed=0"
    )


SOCKET = nccl("gpu01", "Using network Socket")
OLD_PREEMPTION = (
    "WARNING 03-02 10:00:00 scheduler.py:1057] Sequence group 7 is preempted by PreemptionMode."
    "RECOMPUTE mode because there is not enough KV cache space. total_num_cumulative_preemption={}"
)
SLOW = [
    (TCP, [SOCKET, nccl("gpu02", "Using network Socket")]),
    (TCP, [SOCKET, nccl("gpu01", "comm 0x1 rank 0 nRanks 8 nNodes 2 localRanks 4")]),
    (TCP, [nccl("a", "NET/OFI Selected provider is tcp"), arguments(nnodes=2)]),
    (TCP, [nccl("a", "Channel 00/0 : 3[3] -> 4[0] [send] via NET/Socket/0"), "x --nnodes 2"]),
    (TCP, [f"(RayWorkerWrapper pid=7, ip=10.0.0.2) {SOCKET}"]),
    (TCP, ["WARNING: NCCL has fallen back to TCP between the nodes", "Transport: NCCL over TCP."]),
    (SPANS, [arguments(nnodes=2, tensor_parallel_size=8)]),
    (SPANS, ["WARNING Tensor parallel workers can be spread out to 2+ nodes which can degrade"]),
    (PREEMPTED, [load(40, 0, 99.0, "Preemptions: 7, ")] * 2),
    (PREEMPTED, [OLD_PREEMPTION.format(1), OLD_PREEMPTION.format(51)]),
    (PREEMPTED, ['vllm:num_preemptions_total{engine="0",model_name="m"} 212.0']),
    (CACHE, [load(6, 58, 97.2), load(5, 59, 99.9)]),
    (CACHE, [load(6, 58, 97.2).replace("Waiting", "Swapped: 0 reqs, Pending")] * 2),
    ("The batch limit keeps requests waiting", [*[load(4, 30, 3.0)] * 2, "x --max-num-seqs 4"]),
    ("Weights are offloaded", [arguments(cpu_offload_gb=0.5)]),
    ("Weights are offloaded", ["INFO [uva.py:68] Total CPU offloaded parameters: 0.52"]),
    (
        "Weights are offloaded",
        ["Some parameters are on the meta device because they were offloaded to the cpu."],
    ),
    ("Eager mode is on", [config(eager=True)]),
    ("The model runs in float32", [config(dtype="float32")]),
    (
        "Tensor parallelism over PCIe",
        ["WARNING Custom allreduce is disabled: not supported on more than two PCIe-only GPUs."],
    ),
    ("Recurrent layers run without their kernels", ["The fast path is not available because"]),
]
FINE = [
    [SOCKET, SOCKET],
    [SOCKET, nccl("gpu02", "Using network Socket"), nccl("gpu01", "comm 0x1 nRanks 4 nNodes 1 x")],
    [SOCKET, nccl("gpu02", "Using network Socket"), "Transport: NCCL over TCP."],  # whole copies
    [nccl("a", "Using network IB"), nccl("b", "NET/Socket : Using [0]eth0"), arguments(nnodes=2)],
    [arguments(nnodes=2, tensor_parallel_size=4, pipeline_parallel_size=2)],
    [arguments(nnodes=2, tensor_parallel_size=4, data_parallel_size=2)],
    [load(40, 0, 99.0, "Preemptions: 1, ")],
    ['vllm:num_preemptions_total{engine="0"} 0.0'],
    [load(60, 0, 97.0)] * 9,
    [load(6, 58, 97.2), load(60, 0, 40.0)],  # a burst
    [load(30, 200, 12.0)] * 3,  # prompts that wait for their prefill
    [arguments(cpu_offload_gb=0), "Total CPU offloaded parameters: 0.0"],
    [config()],
    [config(dtype="float32", eager=True, device="cpu")],
    ["INFO To run the model in eager mode, set 'enforce_eager=True' or use '--enforce-eager'."],
    ["Generated text: llm = LLM(enforce_eager=True, seed=0)"],
]


@pytest.mark.parametrize(("title", "lines"), SLOW)
def test_a_slow_job_gets_a_warning_and_no_finding(title, lines):
    found = diagnosis.explain_text("\n".join(["the first line", *lines, WORKS]))
    assert list(found) == []
    assert [(warning.title, warning.line) for warning in found.warnings] == [(title, 2)]
    assert title in str(found)


@pytest.mark.parametrize("lines", FINE)
def test_these_lines_are_no_evidence(lines):
    assert diagnosis.explain_text("\n".join([*lines, WORKS])).warnings == ()


def test_a_long_line_is_cut_around_its_evidence():
    (warning,) = diagnosis.explain_text(config(eager=True)).warnings
    assert "enforce_eager=True" in warning.text
    assert len(warning.text) < 320


def test_the_evidence_has_no_secret():
    line = arguments(api_key=["sk-abcdefghijklmnop1234"], enforce_eager=True)
    assert "abcdefghijklmnop" not in diagnosis.explain_text(line).warnings[0].text


def test_evidence_from_different_blocks_is_joined():
    filler = "INFO nothing\n" * (BLOCK // 6)
    (warning,) = diagnosis.explain_text(f"{arguments(nnodes=2)}\n{filler}{SOCKET}\n").warnings
    assert warning.line == filler.count("\n") + 2
    assert "line 1 asks for 2 nodes" in warning.cause


def test_the_json_has_warnings_shaped_like_findings(tmp_path, capsys):
    log = tmp_path / "job.log"
    log.write_text(config(eager=True) + "\ntorch.OutOfMemoryError: CUDA out of memory.\n")
    assert main(["explain", str(log), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["warnings"][0].keys() == printed["findings"][0].keys()
