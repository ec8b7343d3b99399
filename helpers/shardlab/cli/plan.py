"""`shardlab plan`."""

import dataclasses
import json
import os
from typing import Any

from shardlab import gpu_specs, memory
from shardlab.cli.common import Commands, expert_parallel_option, tokens
from shardlab.models.built_in import MODELS

_SPEED_OPTIONS = {
    "--input-tokens": "the mean length of a prompt",
    "--output-tokens": "the mean length of an answer, with any thinking",
    "--concurrency": "requests at the same time, over all replicas (default: as many as possible)",
    "--rows": "the number of prompts, for which the GPU-hours are given",
}


def _plan(site: str | None, as_json: bool, **options: Any) -> None:
    plan = memory.plan(site=site or os.environ.get("SHARDLAB_SITE"), **options)
    if as_json:
        print(json.dumps(dataclasses.asdict(plan), indent=2))
    else:
        print(plan)


def add_to(commands: Commands) -> None:
    built_in = ", ".join(model.split("/")[1] for model in MODELS)
    parser = commands.add_parser(
        "plan",
        help="work out whether a model fits, on how many GPUs, and how fast it will be",
        usage="shardlab plan MODEL (--gpu NAME | --site NAME) [options] [-- flags for vllm serve]",
        epilog=f"GPUs: {', '.join(gpu_specs.GPUS)}. Built-in models: {built_in}.",
    )
    parser.set_defaults(run=_plan)
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a Hub id, a folder, a config.json, or a built-in name such as Llama-3.1-70B",
    )
    add("--gpu", metavar="NAME", help="such as L4, A100-40GB or H100")
    add(
        "--site",
        metavar="NAME",
        help="take the GPU, the nodes and vLLM's flags from a site (default: $SHARDLAB_SITE)",
    )
    add("--partition", metavar="NAME", help="for the site's job; name its --gpu too")
    add("--account", metavar="NAME", help="for the site's job")
    add("--gpu-memory", type=float, metavar="GIB", help="the GPU's visible memory, if unusual")
    add("--tp", "--tensor-parallel-size", type=int, metavar="N", help="tensor-parallel size")
    add("--pp", "--pipeline-parallel-size", type=int, metavar="N", help="pipeline-parallel size")
    add(
        "--gpus",
        type=int,
        metavar="N",
        help="GPUs in all, as replicas if there is room (default: the fewest that fit)",
    )
    add(
        "--replicas",
        "--data-parallel-size",
        type=int,
        metavar="N",
        help="copies of the model; vLLM spreads a mixture's experts over all of them",
    )
    expert_parallel_option(add)
    add("--gpus-per-node", type=int, metavar="N", help="default: 4, or --tp if that is more")
    add("--engine", default="vllm", metavar="vllm|transformers", help="default: vllm")
    add(
        "--engine-version",
        metavar="X.Y",
        help="vLLM's defaults differ by release (default: the course's)",
    )
    add(
        "--quantization",
        metavar="FORMAT",
        help="nf4, int8 or fp8 while loading, or awq or gptq for such a checkpoint",
    )
    add("--dtype", default="auto", help="bfloat16, float16 or float32 (default: the model's)")
    add("--kv-cache-dtype", default="auto", metavar="auto|fp8", help="default: the same as --dtype")
    add(
        "--max-model-len",
        type=tokens,
        metavar="TOKENS",
        help="prompt plus answer (default: the model's longest, or with the two lengths, ample "
        "room for them; 4096 for transformers)",
    )
    add(
        "--gpu-memory-utilization",
        type=float,
        metavar="SHARE",
        help="above 0, at most 1 (default: the engine's)",
    )
    speed = parser.add_argument_group("speed", "The two lengths add an estimate of the speed.")
    for option, meaning in _SPEED_OPTIONS.items():
        speed.add_argument(option, type=tokens, metavar="N", help=meaning)
    add("--json", dest="as_json", action="store_true", help="print one JSON object")
