"""The checks of lesson 14."""

import pytest

from shardlab import InputError, diagnosis
from shardlab.exercises import slow_job
from shardlab.exercises.lesson_14_why_is_my_server_slow import slow_service
from shardlab.exercises.lesson_14_why_is_my_server_slow.slow_service import Run


def test_requests_that_fit(tries):
    exercise = tries("requests-that-fit")
    exercise.right(max(n for n in range(300) if n * 75 + 1 <= 3813))  # in blocks of 16 tokens
    exercise.wrong(61_008 // 300, "prompts fit")
    exercise.wrong(61_008 // 900, "answers fit")
    exercise.wrong(61_008 // 8192, "yours are shorter")
    exercise.wrong(round(61_008 / 1200), "Round down")
    exercise.wrong(61_008 / 1200, "whole number")


# The lab.

HEALTHY = """\
vllm:num_preemptions_total{engine="0"} 0.0
vllm:request_queue_time_seconds_sum{engine="0"} 4.0
vllm:request_inference_time_seconds_sum{engine="0"} 80.0
"""


@pytest.fixture
def next_runs(monkeypatch):
    """No job is submitted. Each one is measured as the next of these runs."""
    runs = []
    monkeypatch.setattr(slow_service, "submit", lambda site, words: None)
    monkeypatch.setattr(slow_service, "measure", lambda site, job, log: runs.pop(0))
    return runs


@pytest.fixture
def lab(tries, without_slurm, next_runs, monkeypatch):
    """The lab after a job whose cache was too small."""
    monkeypatch.setattr(slow_service, "puzzles", [("small cache", Run(20, HEALTHY, 0))])
    return tries("slow-job", site=without_slurm)


def test_a_try_before_the_slow_job_names_the_cell_to_run(lab):
    slow_service.puzzles.clear()
    lab.not_tried((..., ...))
    with pytest.raises(InputError, match="Run the cell"):
        lab.judge(("network", "FABRIC=eth0"))


def test_a_try_that_cannot_succeed_starts_no_job(lab):
    lab.wrong(("small cache", ...), "`cure` still has")
    lab.wrong(("memory", "--x"), "does not know 'memory'")
    lab.wrong(("batch limit", "--max-num-seqs 32"), "not the cause here")
    lab.wrong(("small cache", "--gpu-memory-utilization 0.5"), "does not change what causes it")
    lab.wrong(("small cache", "vllm serve --kv-cache-dtype fp8"), "neither NAME=VALUE nor a flag")
    lab.wrong(("small cache", "--kv-cache-dtype 'fp8"), "quote")
    lab.wrong(("small cache", "kv-cache-memory-bytes=1G"), "A flag begins with --")
    lab.wrong(("small cache", "KV_CACHE_MEMORY_BYTES=1G"), "has no setting KV_CACHE_MEMORY_BYTES")
    lab.wrong(("small cache", "FABRIC=eth0"), "does not change what causes it")


def test_the_lessons_cure_without_memory_is_told_why_it_is_not_enough(lab):
    lab.wrong(("small cache", "--max-num-seqs 4"), "can stop the preemptions, but the other")


@pytest.mark.parametrize("cure", ["--block-size 32", "VLLM_CPU_KVCACHE_SPACE=1"])
def test_a_setting_that_the_check_does_not_know_gets_its_run(cure, lab, next_runs):
    next_runs.append(Run(5, HEALTHY, 8))
    lab.right(("small cache", cure), "5 s in place of 20 s")


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (Run(50, HEALTHY, 140), "140 MB over the slow network"),
        (Run(9, HEALTHY.replace("} 0.0", "} 5.0"), 0), "still 5 preemptions"),
        (Run(9, HEALTHY.replace("4.0", "160.0"), 0), "2.0 times as long"),
        (Run(9, "", 0), "metrics are empty"),
    ],
)
def test_each_remaining_symptom_is_named(run, words, lab, next_runs):
    next_runs.append(run)
    lab.wrong(("small cache", "--kv-cache-memory-bytes 1G"), words)


@pytest.mark.full
@pytest.mark.parametrize(
    ("cause", "warning", "cure"),
    [
        ("small cache", "KV cache too small for the load", "--num-gpu-blocks-override 40"),
        ("batch limit", "The batch limit keeps requests waiting", "--max_num_seqs=16"),
        ("network", "Tensor parallelism between nodes", "-tp 1 -pp 2"),
    ],
)
def test_each_cause_shows_and_has_a_second_cure(cause, warning, cure, site, tries, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("random.choice", lambda causes: causes[causes.index(cause)])
        slow_job(site)
    explained = diagnosis.explain("logs/slow-job.log")
    assert explained == ()
    assert [found.title for found in explained.warnings] == [warning]

    lab = tries("slow-job", site=site)
    _, slow_run = slow_service.puzzles[-1]
    if cause == "network":  # the lesson calculates this for the all-reduces alone
        assert slow_run.slow_mb > 16 * 160 * 12 * 768 * 4 / 1e6
    with monkeypatch.context() as patch:  # a cure that changes nothing
        patch.setattr(slow_service, "submit", lambda site, words: None)
        patch.setattr(slow_service, "measure", lambda site, job, log: slow_run)
        lab.wrong((cause, cure), "still")
    lab.right((cause, cure), cause)
