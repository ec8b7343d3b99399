"""The checks of lesson 05."""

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


def test_an_empty_line_is_not_tried(tries):
    tries("room-for-a-crowd", engine=ENGINE).not_tried("\n...\n")


@pytest.mark.full
def test_fewer_bits_and_other_spellings_make_room_too(tries, vllm_installed):
    lab = tries("room-for-a-crowd", engine=ENGINE)
    line = 'vllm serve --model "$MODEL" --uds="$SOCKET" --max_model_len=2K \\\n --max-num-seqs 6'
    line += " --dtype bfloat16 --kv-cache-memory-bytes 300M"
    lab.wrong(f"{line} --no-such-flag", "no-such-flag")
    lab.right(f"{line} > my.log &", "13,568 tokens")  # 300 MiB, in whole blocks of 128 tokens
