"""The labs of lessons 05 and 09, in which the learner writes a `vllm serve` line."""

from pathlib import Path

import pytest

from shardlab import hub, settings

ENGINE = settings.cpu_engine(hub.SMALL_MODEL, "float32", cores=2)
SERVE = "vllm serve $MODEL --uds $SOCKET"
LIMITS = "--max-model-len 1536 --max-num-seqs 6"
BYTES = 6 * 1536 * 46_080


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"vllm serve $MODEL {LIMITS}", "network port"),
        (f"vllm serve MODEL --uds $SOCKET {LIMITS}", "serves MODEL"),
        (f"vllm serve $MODEL --uds /no/such/api.sock {LIMITS}", "does not exist"),
        (f"{SERVE}\n{LIMITS}", "backslash"),
        ("echo vllm serve", "0 times"),
        (["vllm", "serve"], "quotation marks"),
        (SERVE, "limits a request's length"),
        (f"{SERVE} --max-model-len 1536", "further requests wait"),
        (f"{SERVE} --max-model-len 1,536", "must be a number"),
        (f"{SERVE} --max-model-len 1024 --max-num-seqs 6", "only 1,024 tokens"),
        (f"{SERVE} --max-model-len 1536 --max-num-seqs 4", "Only 4 requests"),
        (f"{SERVE} {LIMITS}", "sets the cache's size"),
        (f"{SERVE} {LIMITS} -tp 3", "one device"),
        (f"{SERVE} {LIMITS} --kv-cache-memory-bytes {BYTES // 2}", "holds 4,608 tokens"),
        (f"{SERVE} {LIMITS} --kv-cache-memory-bytes {BYTES}", "need 72 blocks of 128"),
        (f"{SERVE} {LIMITS} --kv-cache-memory-bytes=$((2 * {BYTES}))", "more than 1.5 times"),
    ],
)
def test_a_line_without_room_for_the_crowd_starts_no_server(line, words, tries):
    tries("room-for-a-crowd", engine=ENGINE).wrong(line, words)
    assert not Path("logs/lab-05.log").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-num-seqs 12", "at most 8"),
        ("--data-parallel-size 2", "at most 8"),
        ("--max-num-seqs 8", "4 of the 12 wait"),
        ("--max-num-seqs 4 -dp 2", "4 of the 12 wait"),
        ("--max-num-seqs 8 --pipeline-parallel-size 2", "a large model, or a queue"),
        ("--max-num-seqs 4 --data-parallel-size 3", "takes 3 devices"),
        ("--max-num-seqs 8 --data-parallel-size two", "needs a number"),
    ],
)
def test_a_line_that_must_queue_starts_no_server(flags, words, tries):
    tries("waiting-time", engine=ENGINE).wrong(f"{SERVE} {flags}", words)
    assert not Path("logs/lab-09.log").exists()


@pytest.mark.parametrize("name", ["room-for-a-crowd", "waiting-time"])
def test_an_empty_line_is_not_tried(name, tries):
    tries(name, engine=ENGINE).not_tried("\n...\n")


@pytest.mark.full
def test_fewer_bits_and_other_spellings_make_room_too(tries, vllm_installed):
    lab = tries("room-for-a-crowd", engine=ENGINE)
    line = 'vllm serve --model "$MODEL" --uds="$SOCKET" --max_model_len=2K \\\n --max-num-seqs 6'
    line += " --dtype bfloat16 --kv-cache-memory-bytes 300M"
    lab.wrong(f"{line} --no-such-flag", "no-such-flag")
    lab.right(f"{line} > my.log &", "13,568 tokens")  # 300 MiB, in whole blocks of 128 tokens


@pytest.mark.full
def test_the_metrics_decide_the_waiting_time(tries, vllm_installed):
    lab = tries("waiting-time", engine=ENGINE)
    # The line allows eight requests in each batch, but the cache has blocks for only two.
    small_cache = "--max-model-len 128 --kv-cache-memory-bytes $((3 * 128 * 46080))"
    lab.wrong(f"{SERVE} -dp 2 --max-num-seqs 8 {small_cache}", "By the server's metrics")
    lab.right(f"{SERVE} -dp=2 --max_num_seqs=7", "12 users waited")
    assert "vllm:request_success_total" in Path("logs/metrics/32.txt").read_text()
