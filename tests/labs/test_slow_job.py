"""The lab of lesson 13. Each cause gets real runs in `make test-full`."""

import pytest

from shardlab import InputError, cluster, diagnosis
from shardlab.exercises.labs import slow_service
from shardlab.exercises.labs.slow_service import _Run

HEALTHY = """\
vllm:num_preemptions_total{engine="0"} 0.0
vllm:request_queue_time_seconds_sum{engine="0"} 4.0
vllm:request_inference_time_seconds_sum{engine="0"} 80.0
"""


@pytest.fixture(scope="module")
def site(settings, vllm_installed, unavailable):
    connected = cluster.connect(settings)
    if connected.kind != "practice":
        unavailable("the practice cluster cannot start here")
    yield connected
    connected.close()


def test_a_try_that_cannot_succeed_starts_no_job(tries, monkeypatch):
    lab = tries("slow-job", site=None)
    monkeypatch.setattr(slow_service, "_puzzles", [])
    lab.not_tried((..., ...))
    with pytest.raises(InputError, match="Run the cell"):
        lab.judge(("network", "FABRIC=eth0"))
    slow_service._puzzles.append(("small cache", _Run(20, HEALTHY, 0)))
    lab.wrong(("small cache", ...), "`cure` still has")
    lab.wrong(("memory", "--x"), "does not know 'memory'")
    lab.wrong(("batch limit", "--max-num-seqs 32"), "not the cause here")
    lab.wrong(("small cache", "--gpu-memory-utilization 0.5"), "does not change what causes it")
    lab.wrong(("small cache", "vllm serve --kv-cache-dtype fp8"), "neither NAME=VALUE nor a flag")
    lab.wrong(("small cache", "--kv-cache-dtype 'fp8"), "quote")


def test_a_setting_that_the_check_does_not_know_gets_its_run():
    small_cache = slow_service.CAUSES["small cache"]
    assert slow_service._cannot_help(["--max-num-seqs", "4", "FABRIC=eth0"], small_cache)
    assert not slow_service._cannot_help(["--block-size", "32"], small_cache)
    assert not slow_service._cannot_help(["VLLM_CPU_KVCACHE_SPACE=1"], small_cache)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (_Run(50, HEALTHY, 140), "140 MB over the slow network"),
        (_Run(9, HEALTHY.replace("} 0.0", "} 5.0"), 0), "still 5 preemptions"),
        (_Run(9, HEALTHY.replace("4.0", "160.0"), 0), "2.0 times as long"),
        (_Run(9, "", 0), "metrics are empty"),
    ],
)
def test_each_remaining_symptom_is_named(run, words):
    slow_service._check_cured(_Run(5, HEALTHY, 8))
    with pytest.raises(slow_service.NotYet, match=words):
        slow_service._check_cured(run)


@pytest.mark.full
@pytest.mark.parametrize(
    ("cause", "warning", "cure"),
    [
        ("small cache", "KV cache too small for the load", "--num-gpu-blocks-override 40"),
        ("batch limit", "The batch limit keeps requests waiting", "--max_num_seqs=16"),
        ("network", "Tensor parallelism between nodes", "-tp 1 -pp 2"),
    ],
)
def test_each_cause_shows_and_has_a_second_cure(cause, warning, cure, site, tries):
    slow_service.with_cause(cause, site)
    with pytest.raises(slow_service.NotYet):
        slow_service._check_cured(slow_service._puzzles[-1][1])
    explained = diagnosis.explain(slow_service.LOG)
    assert explained == ()
    assert [found.title for found in explained.warnings] == [warning]
    tries("slow-job", site=site).right((cause, cure), cause)
