"""Keeping the libraries' own output out of a lesson."""

import contextlib
import logging
import os
from collections.abc import Iterator


def hide_loading_bars() -> None:
    """Loading a small model takes a moment, and needs no bar. Downloads keep theirs."""
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars

    transformers.logging.disable_progress_bar()
    if not os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS"):
        enable_progress_bars()


@contextlib.contextmanager
def without_warnings(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
