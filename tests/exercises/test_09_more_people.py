"""The checks of lesson 09."""

from pathlib import Path

import numpy as np
import pytest

from shardlab import hub, settings


def test_cache_by_layout(tries):
    tp = np.array([1, 2, 4])
    on_one_gpu = 19 - 15 / tp
    exercise = tries("cache-by-layout")
    exercise.right(4 * on_one_gpu)
    exercise.wrong(on_one_gpu, "on one GPU")
    exercise.wrong(tp * on_one_gpu, "of one replica")
    exercise.wrong(4 * on_one_gpu[::-1], "opposite order")
    exercise.wrong([4 * (19 - 15)] * 3, "one copy of the weights")


def test_class_of_30(tries):
    in_one_cache = 8  # 8 conversations take 32,768 of the 34,704 tokens, and 9 would take 36,864
    groups = range(0, 30, in_one_cache)
    exercise = tries("class-of-30")
    exercise.right(len(groups))
    exercise.wrong(30 // in_one_cache, "six people wait")
    exercise.wrong(30 / in_one_cache, "whole number")
    exercise.wrong(in_one_cache, "one replica holds")
    exercise.wrong(30, "many people at once")
    exercise.wrong(3.9, "Replicas are whole")


# The lab.

ENGINE = settings.cpu_engine(hub.SMALL_MODEL, "float32", cores=2)
SERVE = "vllm serve $MODEL --uds $SOCKET"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-num-seqs 12", "at most 8"),
        ("--data-parallel-size 2", "at most 8"),
        ("--max-num-seqs 8", "4 of the 12 wait"),
        ("--max-num-seqs 8 --replicas 2", "No engine is added by --replicas\\."),
        ("--max-num-seqs 4 -dp 2", "4 of the 12 wait"),
        ("--max-num-seqs 8 --pipeline-parallel-size 2", "a large model, or a queue"),
        ("--max-num-seqs 4 --data-parallel-size 3", "takes 3 devices"),
        ("--max-num-seqs 8 --data-parallel-size two", "needs a number"),
    ],
)
def test_a_line_that_must_queue_starts_no_server(flags, words, tries):
    tries("waiting-time", engine=ENGINE).wrong(f"{SERVE} {flags}", words)
    assert not Path("logs/lab-09.log").exists()


def test_an_empty_line_is_not_tried(tries):
    tries("waiting-time", engine=ENGINE).not_tried("\n...\n")


@pytest.mark.full
def test_the_metrics_decide_the_waiting_time(tries, vllm_installed):
    lab = tries("waiting-time", engine=ENGINE)
    # The line allows eight requests in each batch, but the cache has blocks for only two.
    small_cache = "--max-model-len 128 --kv-cache-memory-bytes $((3 * 128 * 46080))"
    lab.wrong(f"{SERVE} -dp 2 --max-num-seqs 8 {small_cache}", "By the server's metrics")
    lab.right(f"{SERVE} -dp=2 --max_num_seqs=7", "12 users waited")
    assert "vllm:request_success_total" in Path("logs/metrics/32.txt").read_text()
