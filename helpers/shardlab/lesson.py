"""The first and last cells of a lesson.

`start` looks at the machine, and returns the `Settings` that the lesson's cells use. settings.py
has the rules by which they are chosen.
"""

import contextlib
import functools
import gc
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardlab import InputError, ShardlabError, gpu_specs, hardware, hub, models
from shardlab.models import hub_client
from shardlab.plumbing import quiet, slips
from shardlab.settings import Engine, Settings, choose
from shardlab.vllm import variables
from shardlab.vllm.variables import QUIET

__all__ = ["Engine", "Settings", "data_sheet", "free_memory", "needs_vllm", "start"]

_H100_EFFICIENCY = {"weights": 0.74, "arithmetic": 0.61}  # as lesson 13 finds them


def start(fetch: bool = True) -> Settings:
    """Choose this machine's settings, print them with their reasons, and fetch the model.

    Call it before importing torch: it hides the GPUs that the lessons should not use, which works
    only until something has asked CUDA about them.

    Args:
        fetch: False leaves out the download, for a lesson that loads no weights.
    """
    settings = chosen_settings()
    if fetch:
        hub.fetch(settings.model)
    print(f"{settings.model} on {settings.device}, in {settings.dtype}")
    for reason in settings.reasons:
        print(f"  {reason}")
    if os.environ.get("SHARDLAB_SITE"):
        _say_what_the_instructor_sees()
    return settings


def _say_what_the_instructor_sees() -> None:
    from shardlab.sites import progress_folder  # slow to import

    folder = progress_folder.of_this_kernel()
    if folder:
        print(
            f"  Your instructor sees the name, time and outcome of each check, in {folder}.\n"
            "  Your code and your text are not recorded, and other learners see nothing."
        )


def needs_vllm(engine: Engine | None, *, model: str = "", dtype: str = "") -> Engine:
    """Fetch an engine's model and return the engine, or say how to get vLLM.

    Args:
        engine: One of the engines in the `Settings`. It is None where vLLM cannot run.
        model: The Hub id of a model to serve in place of the engine's own.
        dtype: A type for its weights, in place of the engine's own.
    """
    if engine is None:
        raise ShardlabError(
            "This part needs vLLM, which runs on Linux or WSL 2. There, `make setup` installs it. "
            "Until then, the notebook in the project's notebooks/ folder shows the outputs."
        )
    engine = replace(engine, model=model or engine.model, dtype=dtype or engine.dtype)
    hub.fetch(engine.model)
    start_has_run = chosen_settings.cache_info().currsize > 0
    if not start_has_run:
        return engine
    usual = chosen_settings()
    if (engine.model, engine.device, engine.dtype) != (usual.model, usual.device, usual.dtype):
        print(f"  Here, vLLM runs {engine.model} on {engine.device}, in {engine.dtype}.")
    return engine


def data_sheet(recorded: dict[str, Any], part: str) -> gpu_specs.GpuSpec:
    """The peak speeds of the GPU on which a part of recorded.json was recorded.

    For a GPU that the planner does not know, they are guessed from its runs of vLLM.

    Args:
        recorded: The content of recorded.json.
        part: One of its keys, such as "small_dense".
    """
    name = recorded[part]["gpu"]
    with contextlib.suppress(InputError):
        return gpu_specs.gpu(name)
    if recorded["small_dense"]["gpu"] != name:
        raise InputError(
            f"The planner has no data sheet for the {name}. To get the runs from which its peaks "
            "are guessed, run this on it: python benchmarks/gpu.py --parts small_dense"
        )
    print(
        f"The planner has no data sheet for the {name}. We guess its peaks from its runs,\n"
        "by assuming the H100's efficiencies for the weights and for arithmetic."
    )
    ((model, server),) = recorded["small_dense"]["models"].items()
    parameters = models.describe(model).parameters
    loads = server["loads"]
    steps_per_s = max(1000 / load["tpot_ms"] for load in loads if load["tpot_ms"])
    prefill_tokens_per_s = max(1000 * load["input_tokens"] / load["ttft_ms"] for load in loads)
    return gpu_specs.GpuSpec(
        name,
        bandwidth_gb_s=2 * parameters * steps_per_s / _H100_EFFICIENCY["weights"] / 1e9,
        tflops=2 * parameters * prefill_tokens_per_s / _H100_EFFICIENCY["arithmetic"] / 1e12,
        memory_gib=math.nan,  # the rest is not known
        native_bf16=False,
        native_fp8=False,
        fast_link=False,
    )


def free_memory(*names: str) -> None:
    """Delete these variables of the notebook, and free the memory that nothing refers to any more.

    Unlike `del`, it accepts a variable that is gone already, so its cell can run twice.

    Args:
        names: The variables' names, as text: `free_memory("model")`.
    """
    for name in names:
        vars(sys.modules["__main__"]).pop(name, None)
    collect_garbage()


def collect_garbage() -> None:
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@functools.cache
def chosen_settings() -> Settings:
    """Runs once in each kernel: a second look would find the GPUs filled by the lesson itself."""
    # `!vllm` and `!hf` search the Jupyter server's PATH, which on a hub is not this kernel's.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    os.environ.update(QUIET, TOKENIZERS_PARALLELISM="false")
    if not hub_client.reachable():
        hub_client.go_offline()  # or every load would wait for a time-out first

    settings = choose(
        hardware.inventory(),
        small=models.describe(hub.SMALL_MODEL),
        large=models.describe(hub.larger_model()),
        insist=bool(os.environ.get("SHARDLAB_MODEL")),
    )
    if settings.inventory.gpus:
        os.environ.update(variables.visible_gpu_variables([gpu.id for gpu in settings.gpus]))
    os.environ.setdefault("OMP_NUM_THREADS", str(settings.cores))
    if "torch" in sys.modules:  # imported first, so it has not seen the variable
        sys.modules["torch"].set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    quiet.hide_loading_bars()
    slips.install()
    return settings
