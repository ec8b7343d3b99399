"""The checks of lesson 05."""

import os
from pathlib import Path

import numpy as np
import pytest

from shardlab import hub, settings


def test_context_for_users(tries):
    exercise = tries("context-for-users")
    exercise.right(4000)  # 50 times 4,000 is 200,000
    exercise.right(31 * 128)  # in whole blocks
    exercise.right((200_000 - 16) // 50)  # without the block that vLLM keeps
    exercise.wrong(3800, "one pool of tokens")
    exercise.wrong(4040, "one pool of tokens")
    exercise.wrong(32_768, "only six conversations")
    exercise.wrong(int(200_000 / 32_768), "full-length conversations")
    exercise.wrong(200_000, "the whole cache")


def as_vllm_looks_them_up(earlier, new, block):
    """A full block is known by its own tokens and all tokens before them."""

    def full_blocks(tokens):
        return {tuple(tokens[:end]) for end in range(block, len(tokens) + 1, block)}

    return len(full_blocks(earlier) & full_blocks(new)) * block


def without_stopping(earlier, new, block):
    equal = int(np.equal(earlier, new).sum())
    return equal - equal % block


def test_reused_tokens(tries):
    exercise = tries("reused-tokens")
    exercise.right(as_vllm_looks_them_up)
    exercise.wrong(
        lambda earlier, new, block: as_vllm_looks_them_up(earlier, new, 1), "whole blocks are"
    )
    exercise.wrong(
        lambda earlier, new, block: as_vllm_looks_them_up(earlier, new, block) / block,
        "the number of blocks",
    )
    exercise.wrong(without_stopping, "Nothing after the first difference")


# The lab.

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


CACHE = "--kv-cache-memory-bytes"
ROOM = f"{CACHE} {BYTES + 128 * 46_080}"  # the crowd's tokens, and one block


@pytest.mark.parametrize(
    ("flags", "words", "never"),
    [
        (f"{LIMITS} {ROOM} --max-num-seqs 8", "With --max-num-seqs 8, .*enough for", "bytes|-len"),
        (f"{LIMITS} {ROOM} --max-num-seqs 64", "With --max-num-seqs 64, .*largest", "bytes|-len"),
        (f"{LIMITS} {ROOM} --max-model-len 2K", "With --max-model-len 2048, ", "bytes|-seqs"),
        (f"{LIMITS} --max-num-seqs 64 --gpu-memory-utilization 0.1", "-seqs 64", "bytes"),
        (f"{LIMITS} {CACHE} 250MiB", "not '250MiB'.* as in 250M", "shell"),
        (f"{LIMITS} {CACHE}=430,571,520", "without commas", "shell"),
        (f"{LIMITS} {CACHE} '$BYTES'", "The shell did not fill in", "commas"),
        (f"{LIMITS} {CACHE} $BYTES", "not set", "commas"),
        (f"{LIMITS} --gpu-memory-utilization 50", "at most 1", "shell|commas"),
        (f"{LIMITS} {ROOM} -tp two", "Which whole number", "shell"),
        (f"{LIMITS} {ROOM} --uds $SOKET -tp 1", "no path for --uds", "network port"),
        (f"{LIMITS} {ROOM} '--api-key dummy'", "--api-key and the text after it", "dummy"),
        (f"{LIMITS} {CACHE} $((6 * 1,536 *))", "operand expected", "backslash"),
    ],
)
def test_the_reply_names_the_flag_that_is_at_fault(flags, words, never, tries):
    tries("room-for-a-crowd", engine=ENGINE).wrong(f"{SERVE} {flags}", words, never)
    assert not Path("logs/lab-05.log").exists()


# As vLLM 0.32.0 printed it on a CPU, with --gpu-memory-utilization 0.02.
SHARE_TOO_SMALL = (
    "ValueError: Available memory on node 0 (21.6/23.54 GiB) on kv cache allocation is less than "
    "requested memory for kv (-0.71/0.47 GiB). Reduce CPU memory used by other processes."
)


@pytest.mark.parametrize(
    ("flags", "message", "words", "never"),
    [
        ("--gpu-memory-utilization 0.02", SHARE_TOO_SMALL, r"-0\.71.*raise --gpu-mem", "[Ll]ower"),
        (
            "--gpu-memory-utilization 0.99",
            SHARE_TOO_SMALL.replace("-0.71/0.47", "22.1/23.3"),
            "more main memory than is free",
            "raise",
        ),
        (ROOM, "something new went wrong", "ends with:\nsomething new went wrong", "cause"),
        # The check cannot calculate these caches, so it leaves them to vLLM.
        ("--num-gpu-blocks-override 73", "vLLM has started", "vLLM has started", None),
        (f"--dtype auto {CACHE} 220M", "vLLM has started", "vLLM has started", None),
    ],
)
def test_a_failed_start_is_told_in_vllms_words(flags, message, words, never, tries, monkeypatch):
    program = Path("bin/vllm").absolute()
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\necho '{message}'\nexit 1\n")
    program.chmod(0o755)
    path = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
    monkeypatch.setattr(settings.Engine, "env", lambda *_: {"PATH": path})
    tries("room-for-a-crowd", engine=ENGINE).wrong(f"{SERVE} {LIMITS} {flags}", words, never)


def test_an_empty_line_is_not_tried(tries):
    tries("room-for-a-crowd", engine=ENGINE).not_tried("\n...\n")


@pytest.mark.full
def test_fewer_bits_and_other_spellings_make_room_too(tries, vllm_installed):
    lab = tries("room-for-a-crowd", engine=ENGINE)
    line = 'vllm serve --model "$MODEL" --uds="$SOCKET" --max_model_len=2K \\\n --max-num-seqs 6'
    line += " --dtype bfloat16 --kv-cache-memory-bytes 300M"
    lab.wrong(f"{line} --no-such-flag", "no-such-flag")
    lab.right(f"{line} > my.log &", "13,568 tokens")  # 300 MiB, in whole blocks of 128 tokens
