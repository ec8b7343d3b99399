"""How the GPUs are divided."""

from pathlib import Path

import pytest

from shardlab import InputError
from shardlab.hardware import Gpu, Inventory


@pytest.fixture
def lay_out(save_model, launch):
    def go(model, *free_gib, capability=8.0, **options):
        save_model(model)
        gpus = tuple(
            Gpu(f"GPU-{i}", "A100", 39.5, free, capability) for i, free in enumerate(free_gib)
        )
        return launch(Inventory(16, 64, gpus), **{"engine": "transformers"} | options)

    return go


@pytest.mark.parametrize(
    ("model", "gpus", "options", "copies", "tp", "pp"),
    [
        ("Llama-3.1-8B", 0, {}, 1, 1, 1),
        ("Llama-3.1-8B", 1, {}, 1, 1, 1),
        ("Llama-3.1-8B", 2, {}, 2, 1, 1),
        ("Llama-3.1-8B", 4, {}, 4, 1, 1),
        ("Llama-3.1-8B", 4, {"engine": "vllm", "tp": 2}, 2, 2, 1),
        ("Qwen3-32B", 4, {}, 2, 1, 2),
        ("Qwen3-32B", 4, {"quantization": "nf4"}, 4, 1, 1),
        ("Qwen3-32B", 4, {"engine": "vllm"}, 1, 4, 1),
        ("Qwen3-32B", 3, {"engine": "vllm"}, 1, 1, 3),
        ("Llama-3.1-70B", 4, {"quantization": "nf4"}, 2, 1, 2),
    ],
)
def test_as_many_copies_as_fit_and_no_gpu_idle_or_shared(
    lay_out, model, gpus, options, copies, tp, pp
):
    replicas = lay_out(model, *[39] * gpus, **options)
    assert [(replica.tp, replica.pp) for replica in replicas] == [(tp, pp)] * copies
    assert ",".join(r.env()["CUDA_VISIBLE_DEVICES"] for r in replicas) == ",".join(
        f"GPU-{i}" for i in range(gpus)
    )


def test_a_full_gpu_is_left_out_and_an_old_one_gets_float16(lay_out):
    replicas = lay_out("Llama-3.1-8B", 39, 2, 39, capability=7.5)
    assert [(replica.gpus, replica.dtype) for replica in replicas] == [
        (("GPU-0",), "float16"),
        (("GPU-2",), "float16"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"), [({"tp": 3}, "impossible"), ({"tp": 4}, "take 4 GPUs")]
)
def test_an_impossible_layout(lay_out, options, cause):
    with pytest.raises(InputError, match=cause):
        lay_out("Llama-3.1-8B", 39, 39, engine="vllm", **options)


def test_a_gpu_that_torch_cannot_use_is_not_left_idle(save_model, launch, monkeypatch):
    save_model("Llama-3.1-8B")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match="would idle"):
        launch(Inventory(16, 64, nvidia_driver=True))


@pytest.mark.slow
def test_the_pinned_vllm_accepts_the_options_for_gpus(lay_out, engine_configs):
    options = {"tp": 2, "pp": 2, "quantization": "fp8", "engine_options": {"enforce_eager": False}}
    (replica,) = lay_out("Qwen3-32B", *[39] * 4, engine="vllm", **options)
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in replica.vllm_options().items()
        if value is not False
    ]
    assert engine_configs([["Qwen/Qwen3-32B", *flags, "--distributed-executor-backend=mp"]]) == [
        [2, 2, 1, 1]
    ]


def test_vllm_is_not_launched_where_the_plan_cannot_start_and_each_way_out_works(lay_out):
    with pytest.raises(InputError, match=r"does not fit.*--quantization fp8.*2 such GPUs"):
        lay_out("Qwen3-32B", 39, engine="vllm")
    assert len(lay_out("Qwen3-32B", 39, engine="vllm", quantization="FP8")) == 1
    assert len(lay_out("Qwen3-32B", 39, 39, engine="vllm")) == 1


@pytest.mark.parametrize(
    "options", [{}, {"engine": "vllm", "engine_options": {"cpu_offload_gb": 30}}]
)
def test_an_engine_that_offloads_is_launched_all_the_same(lay_out, options):
    assert len(lay_out("Qwen3-32B", 39, **options)) == 1


def test_engine_options_feed_the_plan(lay_out):
    small_share = {"gpu_memory_utilization": 0.3}
    (replica,) = lay_out("Llama-3.1-8B", 39, 39, engine="vllm", engine_options=small_share)
    assert (replica.tp, replica.vllm_options()["gpu_memory_utilization"]) == (2, 0.3)


def test_a_model_that_the_planner_cannot_count_is_placed_by_the_size_of_its_files(launch):
    Path("model/config.json").write_text('{"model_type": "mamba"}')
    with Path("model/weights.safetensors").open("wb") as sparse:
        sparse.truncate(40 * 2**30)
    gpus = tuple(Gpu(str(index), "A100", 39.5, 39, 8.0) for index in range(4))
    replicas = launch(Inventory(16, 64, gpus), engine="vllm")
    assert [replica.gpus for replica in replicas] == [("0", "1"), ("2", "3")]
