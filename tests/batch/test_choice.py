"""--engine auto."""

import json

import pytest

from shardlab import memory, models
from shardlab.batch.engines import auto, time_estimate
from shardlab.batch.options import Options
from shardlab.batch.task import open_task
from shardlab.hardware import Gpu, Inventory
from shardlab.models import built_in

H100 = Inventory(
    16, 128, (Gpu("0", "NVIDIA H100 80GB HBM3", 79.2, 78.7, 9.0),), vllm_builds=("cuda",)
)
CPU = Inventory(2, 24, cpu_native_bf16=True)


@pytest.fixture
def situation(tmp_path):
    def make(rows, machine=H100, model="Llama-3.1-8B", config=None, row=None, **given):
        config = built_in.built_in_config(models.resolve(model).name) | (config or {})
        (tmp_path / "config.json").write_text(json.dumps(config))
        lines = (json.dumps({"prompt": f"{n} {'word ' * 100}"} | (row or {})) for n in range(rows))
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        options = Options(model=tmp_path, **given)
        with open_task(tmp_path / "in.jsonl", tmp_path / "out.csv", options, print) as task:
            needs = auto.needs_of(task)
        return auto.Situation(options, models.resolve(tmp_path), needs, lambda: machine)

    return make


def chosen(situation):
    choice = auto.choose(situation, begun_with=None)
    (replica,) = situation.placement(
        choice.engine, situation.options.limit or situation.options.pilot
    ).replicas
    return choice.engine, replica.vllm_options().get("enforce_eager", False)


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
def test_the_engine_and_whether_vllm_compiles(situation, rows, options, expected):
    assert chosen(situation(rows, **options)) == expected


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"machine": Inventory(16, 128, H100.gpus)}, "no vLLM for the GPU is installed"),
        ({"model": "Llama-3.1-70B"}, "could not start"),
        ({"config": {"model_type": "unheard-of"}}, "may not know"),
        ({"config": {"quantization_config": {"quant_method": "bitsandbytes"}}}, "format"),
    ],
)
def test_vllm_is_not_chosen_where_it_may_not_run(situation, changes, reason):
    choice = auto.choose(situation(2000, **changes), begun_with=None)
    assert (choice.engine, reason in choice.reason) == ("transformers", True), choice.reason


def test_on_a_cpu_vllm_gets_only_the_files_that_pay_for_its_start(situation):
    small = {"machine": CPU, "model": "SmolLM2-135M-Instruct"}
    assert chosen(situation(5, **small))[0] == "transformers"
    assert chosen(situation(2000, **small))[0] == "vllm"


def test_the_estimate_is_that_of_the_runs_on_an_h100(situation):
    """2,000 rows took 74 s with transformers and 100 s with vLLM, with a model of 7 billion."""
    shape = situation(1, config={"vocab_size": 49152, "tie_word_embeddings": True}).shape
    work = time_estimate.Work(2000, 271_602, 203_000, 256)
    gpu = memory.gpu("H100")
    for engine, measured_s in (
        (time_estimate.TRANSFORMERS_ON_GPU, 74),
        (time_estimate.VLLM_ON_GPU, 100),
    ):
        estimate_s = time_estimate.on_gpus(work, engine, shape, gpu, tp=1, cache_tokens=450_000)
        assert estimate_s == pytest.approx(measured_s, abs=2)


@pytest.mark.slow
def test_the_pinned_vllm_accepts_the_quick_start(situation, engine_configs):
    (replica,) = situation(50).placement("vllm").replicas
    assert replica.env()["VLLM_ENABLE_V1_MULTIPROCESSING"] == "0"
    flags = []
    for name, value in replica.vllm_options().items():
        if value is not False:
            flag = f"--{name.replace('_', '-')}"
            flags.append(flag if value is True else f"{flag}={value}")
    assert "--enforce-eager" in flags
    assert engine_configs([["meta-llama/Llama-3.1-8B-Instruct", *flags]]) == [[1, 1, 1, 1]]
