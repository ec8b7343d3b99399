"""`shardlab plan`."""

import os
from dataclasses import asdict
from json import dumps
from typing import Annotated, Any

from shardlab import memory
from shardlab.cli import shared_options as shared
from shardlab.plumbing.options import Pp, Tp, tokens


class Hardware:
    """The GPUs.

    A site gives the GPU, the nodes and vLLM's flags.
    """

    gpu: shared.Gpu
    gpu_memory: shared.GpuMemory
    gpus_per_node: Annotated[int, "default: 4, or --tp if that is more"]
    site: shared.Site
    partition: shared.Partition
    account: shared.Account


class Layout:
    """The engine and the layout."""

    engine: Annotated[
        str, "default: vllm; for transformers, the default context is 4096", "vllm|transformers"
    ]
    gpus: Annotated[int, "GPUs in all, as replicas if there is room (default: the fewest that fit)"]
    tp: Tp
    pp: Pp
    replicas: Annotated[
        int,
        "copies of the model; vLLM spreads a mixture's experts over all of them",
        "--data-parallel-size",
    ]
    expert_parallel: shared.ExpertParallel
    gpu_memory_utilization: Annotated[float, "above 0, at most 1 (default: the engine's)", "SHARE"]


class Speed:
    """Speed.

    The two lengths add an estimate of the speed. The default context is then ample room for them.
    """

    input_tokens: Annotated[int, "the mean length of a prompt", tokens]
    output_tokens: Annotated[int, "the mean length of an answer, with any thinking", tokens]
    concurrency: Annotated[
        int, "requests at once, over all replicas (default: as many as possible)", tokens
    ]
    rows: Annotated[int, "the number of prompts, for which the GPU-hours are given", tokens]


GROUPS = (Hardware, Layout, shared.Loading, Speed)
USAGE = "shardlab plan MODEL (--gpu NAME | --site NAME) [options] [-- flags for vllm serve]"
_BUILT_IN = ", ".join(model.split("/")[1] for model in memory.MODELS)
EPILOG = (
    f"MODEL may also be a config.json. GPUs: {', '.join(memory.GPUS)}. "
    f"Built-in models: {_BUILT_IN}."
)


def run(model: shared.Model, *, json: shared.Json = False, **options: Any) -> None:
    options["site"] = options.get("site") or os.environ.get("SHARDLAB_SITE")
    plan = memory.plan(model, **options)
    print(dumps(asdict(plan), indent=2) if json else plan)
