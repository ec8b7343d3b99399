import os
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import InputError, cluster, hardware, hub, memory
from shardlab.hardware import Gpu, Inventory
from shardlab.plumbing import allowance
from shardlab.settings import choose

SMALL, LARGE = memory.describe(hub.SMALL_MODEL), memory.describe(hub.GPU_MODEL)


def machine(*free_gib, name="A100", total=39.5, **more):
    gpus = tuple(
        Gpu(str(index), name, total, free, {"T4": 7.5, "V100": 7.0}.get(name, 8.0))
        for index, free in enumerate(free_gib)
    )
    return Inventory(
        **{"cores": 16, "memory_gib": 64, "gpus": gpus, "vllm_builds": ("cpu", "cuda")} | more
    )


@pytest.mark.parametrize(
    ("count", "device", "model", "dtype", "by_hand", "split"),
    [
        (0, "cpu", SMALL, "float32", (2, "gloo"), ("cpu", SMALL.name, 3)),
        (1, "cuda", LARGE, "bfloat16", (2, "gloo"), ("cpu", SMALL.name, 3)),
        (2, "cuda", LARGE, "bfloat16", (2, "nccl"), ("cuda", LARGE.name, 2)),
        (3, "cuda", LARGE, "bfloat16", (2, "nccl"), ("cuda", LARGE.name, 2)),
        (4, "cuda", LARGE, "bfloat16", (4, "nccl"), ("cuda", LARGE.name, 4)),
    ],
)
def test_settings_by_number_of_gpus(count, device, model, dtype, by_hand, split):
    chosen = choose(machine(*[39] * count), SMALL, LARGE)
    assert (chosen.device, chosen.model, chosen.dtype, chosen.exact_dtype) == (
        device,
        model.name,
        dtype,
        "float32",
    )
    assert (chosen.engine.device, chosen.engine.model) == (device, model.name)
    assert (chosen.ranks, chosen.backend) == by_hand
    assert (chosen.split_engine.device, chosen.split_engine.model, chosen.tp) == split
    assert chosen.cpu_engine.env()["CUDA_VISIBLE_DEVICES"] == ""
    assert max(chosen.batch_sizes) == (64 if count else 16)


def test_the_dtype_follows_the_hardware():
    assert choose(machine(14, name="T4", total=14.6), SMALL, LARGE).dtype == "float16"
    quick_cpu = choose(machine(cpu_native_bf16=True), SMALL, LARGE)
    assert (quick_cpu.dtype, quick_cpu.split_engine.dtype) == ("bfloat16", "float32")


def test_busy_gpus_are_passed_over():
    chosen = choose(machine(1, 20, 39), SMALL, LARGE)
    assert chosen.engine.env()["CUDA_VISIBLE_DEVICES"] == "2"
    assert chosen.split_engine.env()["CUDA_VISIBLE_DEVICES"] == "2,1"
    nearly_full, full = choose(machine(4), SMALL, LARGE), choose(machine(1), SMALL, LARGE)
    assert (nearly_full.device, nearly_full.model) == ("cuda", SMALL.name)
    assert full.device == "cpu"
    assert "Shut down old kernels" in full.reasons[0]


def test_only_a_gpu_of_ones_own_is_left_to_vllms_profiling():
    assert choose(machine(39), SMALL, LARGE).engine.cache_bytes is None
    assert choose(machine(20), SMALL, LARGE).engine.cache_bytes == 8 * 2**30


def test_a_gpu_that_cuda_13_dropped_is_not_used():
    chosen = choose(machine(31, name="V100", total=31.7), SMALL, LARGE)
    assert (chosen.device, chosen.engine.device) == ("cpu", "cpu")
    assert "too old" in chosen.reasons[0]


def test_one_gpu_that_refuses_a_context_does_not_hide_the_others(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("""
import types
def mem_get_info(i):
    if i == 0:
        raise RuntimeError("CUDA error: out of memory")
    return 2**30, 2**31
card = types.SimpleNamespace(name="L4", total_memory=2**31, major=8, minor=9)
cuda = types.SimpleNamespace(
    is_available=lambda: True, device_count=lambda: 2,
    get_device_properties=lambda i: card, mem_get_info=mem_get_info
)
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert hardware._gpus() == (Gpu("4", "L4", 2, 0, 8.9), Gpu("5", "L4", 2, 1, 8.9))


def test_mig_slices_are_never_combined():
    chosen = choose(machine(9.5, 9.5, name="A100 MIG 2g.10gb", total=9.75), SMALL, LARGE)
    assert (len(chosen.gpus), chosen.backend, chosen.split_engine.device) == (1, "gloo", "cpu")


def test_missing_builds_are_reported():
    assert choose(machine(39, vllm_builds=("cuda",)), SMALL, LARGE).split_engine is None
    mac = choose(machine(vllm_builds=()), SMALL, LARGE)
    assert mac.engine is None
    assert "00 to 04 work" in mac.reasons[-1]


def test_a_chosen_model_is_used_if_there_is_room_and_else_the_reason_is_given():
    llama = memory.describe("Llama-3.1-8B")
    assert choose(machine(39), SMALL, llama, insist=True).engine.model == llama.name
    assert choose(machine(), SMALL, LARGE, insist=True).model == LARGE.name
    cramped = choose(machine(10, memory_gib=16), SMALL, llama, insist=True)
    assert (cramped.device, cramped.model) == ("cuda", SMALL.name)
    assert llama.name in cramped.reasons[1]


@given(st.lists(st.floats(0, 79), max_size=8), st.integers(1, 128))
def test_no_inventory_yields_settings_that_cannot_start(free, cores):
    chosen = choose(machine(*free, total=79.2, cores=cores), SMALL, LARGE)
    split = chosen.split_engine
    assert chosen.tp > 1
    assert memory.describe(split.model).tp_problem(chosen.tp) is None
    assert split.device == "cpu" or chosen.tp <= len(split.gpus)
    assert chosen.backend == "gloo" or chosen.ranks <= len(chosen.gpus)
    assert 1 <= int(chosen.cpu_engine.env(ranks=3)["OMP_NUM_THREADS"]) <= cores
    for engine in (chosen.engine, split):
        for gpu in engine.gpus:
            weights_gib = memory.describe(engine.model).parameters * 2 / 2**30
            assert engine.share * gpu.total_gib <= gpu.free_gib - 1
            if engine.cache_bytes:
                assert (
                    weights_gib + 1 <= weights_gib + engine.cache_bytes / 2**30 <= gpu.free_gib - 2
                )
            else:
                assert engine.share * gpu.total_gib > weights_gib + 2


def test_a_real_cluster_is_refused_unless_it_can_work():
    settings = choose(machine(), SMALL, LARGE)
    with pytest.raises(InputError, match="SUBMIT = False"):
        cluster.connect(settings, submit=True)
    with pytest.raises(InputError, match="TARGET=cuda"):
        cluster.connect(
            replace(settings, inventory=machine(slurm=True, vllm_builds=("cpu",))), submit=True
        )


def test_limits_come_from_the_job_and_from_any_enclosing_control_group(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text(f"{8 * 2**30}\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/step/cpu.max").write_text("250000 100000\n")
    (tmp_path / "memory/old").mkdir(parents=True)
    (tmp_path / "memory/old/memory.limit_in_bytes").write_text(str(2**30))
    assert allowance.limits({}, tmp_path, "0::/job/step") == (3, 8)
    assert allowance.limits({}, tmp_path, "4:memory:/old")[1] == 1
    assert allowance.limits(
        {"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "2048"}, tmp_path, "0::/job/step"
    ) == (
        2,
        4,
    )


def test_gpus_keep_the_names_that_the_job_gave_them():
    answer = 'a warning\n[["Tesla T4", 1073741824, 2147483648, 7.5], ["L4", 0, 1073741824, 8.9]]'
    assert hardware._parse_gpus(answer, "3, GPU-ab") == (
        Gpu("3", "Tesla T4", 2, 1, 7.5),
        Gpu("GPU-ab", "L4", 1, 0, 8.9),
    )
    assert [gpu.id for gpu in hardware._parse_gpus(answer, None)] == ["0", "1"]


@pytest.mark.slow
def test_the_pinned_vllm_accepts_every_gpu_command_line(engine_configs, root):
    commands, expected = [], []
    for inventory in (
        machine(39),
        machine(20),
        machine(14, 14, name="T4", total=14.6),
        machine(*[39] * 4),
    ):
        chosen = choose(inventory, SMALL, LARGE)
        for engine, tp, pp in (
            (chosen.engine, 1, 1),
            (chosen.split_engine, chosen.tp, 1),
            (chosen.split_engine, 1, 2),
        ):
            commands.append(
                [
                    engine.model,
                    *engine.flags,
                    f"--tensor-parallel-size={tp}",
                    f"--pipeline-parallel-size={pp}",
                ]
            )
            expected.append([tp, pp, 1, 1])
        commands.append(
            [chosen.split_engine.model, *chosen.split_engine.flags, "--data-parallel-size=2"]
        )
        expected.append([1, 1, 1, 2])
    lesson = (root / "notebooks/07_several_nodes.ipynb").read_text()
    big = re.findall(r"RedHatAI/Meta-Llama-3.1-405B[^\\]*", lesson)[0].split()
    commands.append(
        [*big, "-tp", "4", "-pp", "5", "--nnodes", "5", "--distributed-executor-backend", "mp"]
    )

    *accepted, refused = engine_configs([*commands, [SMALL.name, "-tp", "2"]])
    assert accepted == [*expected, [4, 5, 5, 1]]
    assert "divisible" in refused


@pytest.mark.parametrize(("quota", "cores"), [("200000", 2), ("-1", float("inf"))])
def test_a_control_group_of_version_1_limits_the_cores(quota, cores, tmp_path):
    (tmp_path / "cpu,cpuacct").mkdir()
    (tmp_path / "cpu,cpuacct/cpu.cfs_quota_us").write_text(quota)
    (tmp_path / "cpu,cpuacct/cpu.cfs_period_us").write_text("100000")
    assert allowance.limits({}, tmp_path, "3:cpu,cpuacct:/")[0] == cores


def test_a_lessons_servers_do_not_demand_the_key_of_the_classs_server(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-the-class")
    engine = choose(machine(), SMALL, LARGE).cpu_engine
    assert (os.environ | engine.env())["VLLM_API_KEY"] == ""
    site = cluster.Cluster("slurm", "a/b", [], os.environ)
    assert site.run(["sh", "-c", "echo key=$VLLM_API_KEY"]) == "key=\n"
