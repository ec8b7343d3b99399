"""--engine auto."""

import pytest

from shardlab import memory
from shardlab.batch.engines import time_estimate
from shardlab.hardware import Gpu, Inventory

H100 = Inventory(
    16, 128, (Gpu("0", "NVIDIA H100 80GB HBM3", 79.2, 78.7, 9.0),), vllm_builds=("cuda",)
)
CPU = Inventory(2, 24, cpu_native_bf16=True)


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (50, {}, ("transformers", False)),
        (2000, {}, ("vllm", True)),
        (2000, {"samples": 100, "temperature": 1}, ("vllm", False)),
        (2000, {"samples": 100, "temperature": 1, "pilot": 5}, ("vllm", False)),
        (2000, {"samples": 100, "temperature": 1, "limit": 5}, ("vllm", True)),
        (2000, {"shard": "0/40"}, ("transformers", False)),
        (2000, {"choices": "a,b", "limit": 5}, ("transformers", False)),
        (50, {"engine": "vllm"}, ("vllm", True)),
        (50, {"engine_options": {"enforce_eager": False}}, ("vllm", False)),
        (50, {"json_schema": {"type": "object"}}, ("vllm", True)),
        (50, {"row": {"min_p": 0.1}, "row_settings": "on"}, ("vllm", True)),
        (2000, {"quantization": "nf4"}, ("transformers", False)),
    ],
)
def test_the_engine_and_whether_vllm_compiles(save_model, launch, rows, options, expected):
    save_model("Llama-3.1-8B")
    (replica,) = launch(H100, rows, **options)
    assert (replica.engine, replica.vllm_options().get("enforce_eager", False)) == expected


@pytest.mark.parametrize(
    ("machine", "model", "changes", "reason"),
    [
        (Inventory(16, 128, H100.gpus), "Llama-3.1-8B", {}, "no vLLM for the GPU"),
        (H100, "Llama-3.1-70B", {}, "could not start"),
        (H100, "Llama-3.1-8B", {"model_type": "unheard-of"}, "may not know"),
        (H100, "Llama-3.1-8B", {"quantization_config": {"quant_method": "bitsandbytes"}}, "format"),
    ],
)
def test_vllm_is_not_chosen_where_it_may_not_run(
    save_model, launch, capsys, machine, model, changes, reason
):
    save_model(model, changes)
    (replica,) = launch(machine, 2000)
    assert replica.engine == "transformers"
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(("rows", "engine"), [(5, "transformers"), (2000, "vllm")])
def test_on_a_cpu_vllm_gets_only_the_files_that_pay_for_its_start(save_model, launch, rows, engine):
    save_model("SmolLM2-135M-Instruct")
    (replica,) = launch(CPU, rows)
    assert replica.engine == engine


def test_the_estimate_is_that_of_the_runs_on_an_h100(save_model):
    """2,000 rows took 74 s with transformers and 100 s with vLLM, with a model of 7 billion."""
    save_model("Llama-3.1-8B", {"vocab_size": 49152, "tie_word_embeddings": True})
    shape = memory.describe("./model")
    work = time_estimate.Work(2000, 271_602, 203_000, 256)
    gpu = memory.gpu("H100")
    for engine, measured_s in (
        (time_estimate.TRANSFORMERS_ON_GPU, 74),
        (time_estimate.VLLM_ON_GPU, 100),
    ):
        estimate_s = time_estimate.on_gpus(work, engine, shape, gpu, tp=1, cache_tokens=450_000)
        assert estimate_s == pytest.approx(measured_s, abs=2)


@pytest.mark.slow
def test_the_pinned_vllm_accepts_the_quick_start(save_model, launch, engine_configs):
    save_model("Llama-3.1-8B")
    (replica,) = launch(H100, 50, engine="vllm")
    assert replica.env()["VLLM_ENABLE_V1_MULTIPROCESSING"] == "0"
    flags = []
    for name, value in replica.vllm_options().items():
        if value is not False:
            flag = f"--{name.replace('_', '-')}"
            flags.append(flag if value is True else f"{flag}={value}")
    assert "--enforce-eager" in flags
    assert engine_configs([["meta-llama/Llama-3.1-8B-Instruct", *flags]]) == [[1, 1, 1, 1]]
