"""The measurements of lessons 02 to 04 and 13, with random weights. The last line printed is JSON.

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
MATRIX_SHAPE = (14336, 4096)  # one of the three in each MLP of Llama-3.1-8B
MATRIX_ROWS = (1, 4, 16, 32, 64, 128, 256, 384, 512, 768, 1024, 2048, 4096)
MATRICES = 16  # together far larger than a GPU's own caches, so each is read from memory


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


def matmul(device: str, dtype: str, is_tiny: bool) -> dict[str, Any]:
    """The time for one weight matrix times each number of rows."""
    shape = (256, 128) if is_tiny else MATRIX_SHAPE
    options: dict[str, Any] = {"device": device, "dtype": getattr(torch, dtype)}
    matrices = [torch.randn(shape, **options) for _ in range(MATRICES)]
    times_ms = {}
    for rows in MATRIX_ROWS:
        vectors = torch.randn(rows, shape[1], **options)
        rounds_ms = []
        for _ in range(7):
            start = now()
            for matrix in matrices:
                torch.nn.functional.linear(vectors, matrix)
            rounds_ms.append(1000 * (now() - start) / MATRICES)
        times_ms[rows] = round(median(rounds_ms), 4)
    return {"shape": shape, "ms": times_ms}


def tokens_per_s(model: Any, device: str, rows: int = 1) -> float:
    """Of the second of two runs, because a GPU's first run of each shape is slow."""
    tokens = torch.randint(2, 1000, (rows, SHORT_PROMPT_TOKENS), device=device)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    for _ in range(2):
        start = now()
        model.generate(tokens, attention_mask=torch.ones_like(tokens), do_sample=False, **lengths)
        seconds = now() - start
    return round(rows * NEW_TOKENS / seconds, 2)


def pass_times_ms(model: Any, prompt_tokens: int, decode_steps: int) -> list[float]:
    """The prefill pass of one prompt, and each decode step after it."""
    tokens = torch.randint(1000, (1, prompt_tokens), device=model.device)
    cache = None
    times_ms = []
    for _ in range(1 + decode_steps):
        start = now()
        output = model(tokens, past_key_values=cache, logits_to_keep=1)
        tokens, cache = output.logits.argmax(-1), output.past_key_values
        times_ms.append(1000 * (now() - start))
    return times_ms


def steps(model: Any, prompt_tokens: int) -> dict[str, float]:
    """Of the second of two runs: the prefill pass, and the median of the decode steps."""
    pass_times_ms(model, prompt_tokens, 8)
    prefill_ms, *decode_ms = pass_times_ms(model, prompt_tokens, 8)
    return {
        "prompt_tokens": prompt_tokens,
        "prefill_ms": round(prefill_ms, 2),
        "decode_ms": round(median(decode_ms), 2),
    }


def cudnn_step_ms(model: Any) -> dict[str, float]:
    """The median decode step with and without cuDNN's attention, which stays off afterwards."""

    def step_ms(use_cudnn: bool, prompt_tokens: int) -> float:
        torch.backends.cuda.enable_cudnn_sdp(use_cudnn)
        return round(median(pass_times_ms(model, prompt_tokens, NEW_TOKENS)[1:]), 2)

    step_ms(True, 50)  # loads cuDNN, at other lengths
    return {
        "on": step_ms(True, 100),
        "on, same lengths again": step_ms(True, 100),
        "off": step_ms(False, 200),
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
        "cudnn_step_ms": cudnn_step_ms(model),
        "matmul": matmul(device, dtype, is_tiny),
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
