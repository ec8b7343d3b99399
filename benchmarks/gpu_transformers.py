"""The measurements of lessons 02 to 04, with random weights. The last line printed is JSON.

Usage: python gpu_transformers.py DEVICE DTYPE [--tiny]
"""

import gc
import json
import sys
import tempfile
import time
from statistics import median
from typing import Any

import gpu_models
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from shardlab.plumbing.units import MIB

MODEL = "SmolLM2-1.7B-Instruct"
BATCH_SIZES = (1, 4, 16, 64)
SHORT_PROMPT_TOKENS = 32
LONG_PROMPT_TOKENS = 4096
NEW_TOKENS = 24
KEPT_ON_THE_DEVICE = 0.6  # of the model, when the rest is offloaded


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def bandwidth_gb_s(device: str) -> int:
    block = torch.ones(2**28, device=device)
    seconds = []
    for _ in range(6):
        start = now()
        block.sum()
        seconds.append(now() - start)
    return round(float(block.nbytes / min(seconds) / 1e9))


def tokens_per_s(model: Any, device: str, rows: int = 1) -> float:
    """Of the second of two runs, because a GPU's first run of each shape is slow."""
    tokens = torch.randint(2, 1000, (rows, SHORT_PROMPT_TOKENS), device=device)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    for _ in range(2):
        start = now()
        model.generate(tokens, attention_mask=torch.ones_like(tokens), do_sample=False, **lengths)
        seconds = now() - start
    return round(rows * NEW_TOKENS / seconds, 2)


def steps(model: Any, prompt_tokens: int) -> dict[str, float]:
    """The prefill pass of one long prompt, and the median of the decode steps after it."""
    for _ in range(2):
        tokens = torch.randint(1000, (1, prompt_tokens), device=model.device)
        cache = None
        times_ms = []
        for _ in range(9):
            start = now()
            output = model(tokens, past_key_values=cache, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
            times_ms.append(1000 * (now() - start))
    return {
        "prompt_tokens": prompt_tokens,
        "prefill_ms": round(times_ms[0], 2),
        "decode_ms": round(median(times_ms[1:]), 2),
    }


def formats(folder: str, device: str, dtype: str) -> dict[str, dict[str, float]]:
    half_dtype = "bfloat16" if dtype == "float32" else dtype
    quantizations = {
        "16 bits": None,
        "int8": BitsAndBytesConfig(load_in_8bit=True),
        "NF4": BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        ),
    }
    sizes, speeds = {}, {}
    for name, quantization in quantizations.items():
        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=half_dtype, quantization_config=quantization, device_map=device
        )
        sizes[name] = round(model.get_memory_footprint() / MIB, 1)
        speeds[name] = tokens_per_s(model, device)
        del model
        free_memory()
    return {"mib": sizes, "tokens_per_s": speeds}


def offloaded(folder: str, device: str, dtype: str, model_bytes: int) -> dict[str, float]:
    kept = int(KEPT_ON_THE_DEVICE * model_bytes)
    limits: dict[str, dict[int | str, int | str]] = {"rest on disk": {"cpu": kept}}
    if device == "cuda":
        limits = {
            "rest in main memory": {0: kept, "cpu": "64GiB"},
            "rest on disk": {0: kept, "cpu": 0},
        }
    speeds = {}
    for name, max_memory in limits.items():
        with tempfile.TemporaryDirectory() as disk:
            model = AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, device_map="auto", max_memory=max_memory, offload_folder=disk
            )
            speeds[name] = tokens_per_s(model, device)
        del model
        free_memory()
    return speeds


def measure(device: str, dtype: str, is_tiny: bool) -> dict[str, Any]:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it prepares itself again for each new length
    config = gpu_models.config_of(MODEL, is_tiny)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()
    batches = {rows: tokens_per_s(model, device, rows) for rows in BATCH_SIZES}
    figures = {
        "model": MODEL,
        "bandwidth_gb_s": bandwidth_gb_s(device),
        "steps": steps(model, 64 if is_tiny else LONG_PROMPT_TOKENS),
        "batch_dtype": dtype,
        "batch_tokens_per_s": batches,
    }
    model_bytes = model.get_memory_footprint()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        del model
        free_memory()
        figures["formats"] = formats(folder, device, dtype)
        slower = offloaded(folder, device, dtype, model_bytes)
    return figures | {"offloaded_tokens_per_s": {"nothing offloaded": batches[1]} | slower}


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(measure(sys.argv[1], sys.argv[2], "--tiny" in sys.argv)))
