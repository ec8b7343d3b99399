"""The first and last cells of a lesson."""

import contextlib
import functools
import gc
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from shardlab import ShardlabError, hardware, hub, models
from shardlab.models import hub_client
from shardlab.plumbing import recovery
from shardlab.settings import Engine, Settings, choose
from shardlab.vllm import variables
from shardlab.vllm.variables import QUIET

__all__ = ["Engine", "Settings", "free_memory", "needs_vllm", "start"]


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
    _hide_loading_bars()
    recovery.install()
    return settings


def _hide_loading_bars() -> None:
    """Loading a small model takes a moment, and needs no bar. Downloads keep theirs."""
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars

    transformers.logging.disable_progress_bar()
    if not os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS"):
        enable_progress_bars()


def start(fetch: bool = True) -> Settings:
    """Choose this machine's settings, print them with their reasons, and fetch the model.

    Call it before importing torch: it hides the GPUs that the lessons should not use, which works
    only until something has asked CUDA about them.
    """
    settings = chosen_settings()
    if fetch:
        hub.fetch(settings.model)
    print(f"{settings.model} on {settings.device}, in {settings.dtype}")
    for reason in settings.reasons:
        print(f"  {reason}")
    return settings


def needs_vllm(engine: Engine | None) -> Engine:
    """`engine` with its model fetched, or an error that says how to get vLLM."""
    if engine is None:
        raise ShardlabError(
            "This part needs vLLM, which runs on Linux or WSL 2. There, `make setup` installs it. "
            "Until then, the notebook in the project's notebooks/ folder shows the outputs."
        )
    hub.fetch(engine.model)
    if not chosen_settings.cache_info().currsize:  # `start` has printed nothing to compare with
        return engine
    usual = chosen_settings()
    if (engine.model, engine.device, engine.dtype) != (usual.model, usual.device, usual.dtype):
        print(f"  Here, vLLM runs {engine.model} on {engine.device}, in {engine.dtype}.")
    return engine


@contextlib.contextmanager
def without_warnings(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def collect_garbage() -> None:
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def free_memory(*names: str) -> None:
    """Delete these variables of the notebook, and free the memory that nothing refers to any more.

    Unlike `del`, it accepts a variable that is gone already, so its cell can run twice.
    """
    for name in names:
        vars(sys.modules["__main__"]).pop(name, None)
    collect_garbage()
