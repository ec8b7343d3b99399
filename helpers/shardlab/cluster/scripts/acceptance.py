"""The acceptance job: a server, with a test of the network before it and a benchmark in it."""

import sys
from dataclasses import replace

from shardlab import InputError
from shardlab.cluster.launch import Launch
from shardlab.cluster.scripts import server, steps
from shardlab.plumbing import shell
from shardlab.sites import vllm_release

ACCEPTANCE_NODES = 2  # the fewest that test the network
INPUT_TOKENS = 512
OUTPUT_TOKENS = 128


def _plan_command(launch: Launch) -> list[str]:
    """`shardlab plan` for this server. The job adds the model, the GPU and the load."""
    layout = launch.layout
    values = {
        "--tp": layout.tp,
        "--pp": layout.pp,
        "--replicas": layout.replicas,
        "--gpus-per-node": layout.gpus_per_node,
        "--gpu-memory": launch.site.gpu_memory,
        "--engine-version": vllm_release.release_of(launch.site),
        "--dtype": layout.options.dtype,
        "--quantization": layout.options.quantization,
        "--kv-cache-dtype": layout.options.kv_cache_dtype,
    }
    # -E, because the site's modules may set PYTHONHOME or PYTHONPATH for another Python.
    command = [sys.executable, "-E", "-m", "shardlab", "plan"]
    command += [f"{option}={value}" for option, value in values.items() if value]
    if layout.options.enable_expert_parallel:
        command.append("--expert-parallel")
    return command


def acceptance_script(launch: Launch) -> str:
    """A job that reports this launch's network and speed, and then ends."""
    context = launch.layout.options.max_model_len
    needed = INPUT_TOKENS + OUTPUT_TOKENS
    if context and context < needed:
        raise InputError(
            f"The acceptance job's requests have {needed} tokens, and the context is {context}. "
            f"Give --max-model-len {needed} or more."
        )
    # The all-reduce meets at HEAD:PORT, even on one node, and the benchmark reads the flags.
    uses = replace(steps.used_by(launch), several_nodes=True, file_flags=True, own_steps=True)
    return server.assemble(
        "serve_and_measure.sbatch",
        launch,
        uses,
        gpu=shell.quoted(launch.site.gpu),
        input_tokens=INPUT_TOKENS,
        output_tokens=OUTPUT_TOKENS,
        plan_command=" ".join(map(shell.quoted, _plan_command(launch))),
    )
