"""What serve.sbatch adds to starting two `vllm serve` ranks by hand, on the practice cluster.

vLLM's own start varies by more than the launcher takes. So the launcher's share is also timed
alone: from sbatch to the start of the last rank, plus from the first healthy answer to READY.
"""

import contextlib
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import psutil

from shardlab import cluster, hub, serving
from shardlab.cluster import slurm
from shardlab.cluster.practice import start
from shardlab.vllm import engine_options

TARGET_S = 3
DEADLINE_S = 900
BY_HAND = """#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=1 --cpus-per-task=8 --mem=32G
#SBATCH --output=by-hand.log
export GLOO_SOCKET_IFNAME=eth0 VLLM_NO_USAGE_STATS=1 VLLM_RPC_BASE_PATH=$PWD TMPDIR=$PWD
socket=$PWD/$SLURM_JOB_ID.sock
serve=(vllm serve {arguments})
serve+=(--pipeline-parallel-size 2 --nnodes 2 --distributed-executor-backend mp)
serve+=(--master-addr 10.77.0.11 --master-port $((20000 + SLURM_JOB_ID % 10000)))
VLLM_HOST_IP=10.77.0.12 srun -N1 -n1 -w node2 "${{serve[@]}}" --node-rank 1 --headless &
VLLM_HOST_IP=10.77.0.11 srun -N1 -n1 -w node1 "${{serve[@]}}" --node-rank 0 --uds "$socket"
"""


class Timing(NamedTuple):
    to_ready_s: float  # from sbatch until the server is known to be ready
    outside_vllm_s: float


def wait_until(condition: Callable[[], object], every_s: float) -> float:
    """Returns the time at which the condition was first seen to be true."""
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("The server did not start.")
        time.sleep(every_s)
    return time.monotonic()


def rank_commands(keeper: psutil.Process) -> list[list[str]]:
    """The command line of each vLLM rank that runs on the practice cluster."""
    commands = []
    for process in keeper.children(recursive=True):
        with contextlib.suppress(psutil.Error):  # it has just ended
            if process.name() == "vllm":
                commands.append(process.cmdline())
    return commands


def is_healthy(client: httpx.Client) -> bool:
    try:
        return client.get("http://localhost/health").is_success
    except httpx.TransportError:
        return False


def timed(name: str, script: str, env: Mapping[str, str], keeper: psutil.Process) -> Timing:
    Path("job.sbatch").write_text(script)
    submitted = time.monotonic()
    number = slurm.job_number(slurm.call(["sbatch", "job.sbatch"], env))
    job = cluster.Job(number, Path(f"serve-{number}.log"), env)
    launched = wait_until(lambda: len(rank_commands(keeper)) >= 2, 0.05)

    first_rank = next(command for command in rank_commands(keeper) if "--uds" in command)
    socket = first_rank[first_rank.index("--uds") + 1]
    with httpx.Client(transport=httpx.HTTPTransport(uds=socket), trust_env=False) as client:
        answered = wait_until(lambda: is_healthy(client), 0.1)
    ready = answered
    if name == "serve.sbatch":
        ready = wait_until(lambda: serving.log_lines(job.log, "^READY"), 0.05)
    job.cancel()

    before_vllm = launched - submitted
    after_vllm = ready - answered
    return Timing(to_ready_s=ready - submitted, outside_vllm_s=before_vllm + after_vllm)


def run_rounds(scripts: Mapping[str, str], rounds: int) -> dict[str, list[Timing]]:
    """Every second round runs the scripts in reverse, so that neither gains from its position."""
    timings: dict[str, list[Timing]] = {name: [] for name in scripts}
    order = list(scripts)
    practice = start(os.getpid())
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.chdir(folder):
        env = practice.environment(slurm.clean_environment())
        for _ in range(rounds):
            for name in order:
                timings[name].append(timed(name, scripts[name], env, practice.keeper))
            order.reverse()
        practice.stop()
    return timings


def main(rounds: int) -> int:
    os.environ["HF_HUB_OFFLINE"] = "1"
    arguments = shlex.join([hub.SMALL_MODEL, *engine_options.cpu_options().flags()])
    scripts = {
        "by hand": BY_HAND.format(arguments=arguments),
        "serve.sbatch": cluster.script(hub.SMALL_MODEL, "practice", nodes=2),
    }
    timings = run_rounds(scripts, rounds)

    outside_s = {}
    print("| Started | Seconds to ready, each run | Outside vLLM, median |\n|---|---|---|")
    for name, runs in timings.items():
        outside_s[name] = median(run.outside_vllm_s for run in runs)
        each_run = ", ".join(f"{run.to_ready_s:.0f}" for run in runs)
        print(f"| {name} | {each_run} | {outside_s[name]:.1f} |")
    added_s = outside_s["serve.sbatch"] - outside_s["by hand"]
    print(f"\nThe launcher adds {added_s:.1f} s (target: {TARGET_S} at most).")
    return 0 if added_s <= TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
