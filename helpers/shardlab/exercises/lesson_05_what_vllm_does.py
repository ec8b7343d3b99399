"""The checks of lesson 05: What does vLLM do differently?"""

import math
import re
from dataclasses import dataclass, replace

from shardlab import models, serving
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import servers, shell
from shardlab.exercises.runners.vllm_calls import Call
from shardlab.exercises.verdicts import NotYet
from shardlab.plumbing.units import DTYPE_BYTES
from shardlab.settings import Engine
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions


def _as_if_not_in_blocks(answer: object) -> object:
    """Up to one block of 128 less is right too: for whole blocks, or for vLLM's own block."""
    is_within_a_block = isinstance(answer, int | float) and 4000 - 128 <= answer <= 4000
    return 4000 if is_within_a_block else answer


def _shared_prefix(earlier: list[int], new: list[int]) -> int:
    """How many tokens are equal, from the start up to the first difference."""
    count = 0
    for earlier_token, new_token in zip(earlier, new, strict=False):
        if earlier_token != new_token:
            break
        count += 1
    return count


def _equal_anywhere(earlier: list[int], new: list[int]) -> int:
    return sum(a == b for a, b in zip(earlier, new, strict=False))


EXERCISES = {
    "context-for-users": Exercise(
        right=200_000 // 50,
        praise=(
            "4,000 tokens each. Shorter conversations leave room for more users, "
            "as blocks go only where needed."
        ),
        mistakes=[
            (32_768, "At that length only six conversations fit; the others would wait."),
            (
                200_000 // 32_768,
                "That is how many full-length conversations fit. "
                "How long may each of 50 conversations be?",
            ),
            (200_000, "That is the whole cache, which all 50 share."),
        ],
        hint="The cache is one pool of tokens, shared by all the running conversations.",
        tidy=_as_if_not_in_blocks,
    ),
    "reused-tokens": Exercise(
        right=lambda earlier, new, block: _shared_prefix(earlier, new) // block * block,
        praise="So put what is shared first, and whatever varies, such as a date or a name, last.",
        mistakes=[
            (
                lambda earlier, new, block: _shared_prefix(earlier, new),
                "Only whole blocks are reused. Round down.",
            ),
            (
                lambda earlier, new, block: _shared_prefix(earlier, new) // block,
                "That is the number of blocks. How many tokens?",
            ),
            (
                lambda earlier, new, block: _equal_anywhere(earlier, new) // block * block,
                "Nothing after the first difference can be reused: "
                "later keys depend on everything before them.",
            ),
        ],
        hint=(
            "Count the equal tokens from the start, stop at the first difference, "
            "and keep whole blocks."
        ),
        cases=[([1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 9, 7], 2), ([1, 2, 3, 4], [9, 2, 3, 4], 2)],
    ),
}


# The lab: the `vllm serve` line whose log shows room for a given crowd.

LAB = "room-for-a-crowd"
USERS = 6
TOKENS_EACH = 1536
MOST_SPARE = 1.5  # the cache may be this many times what the crowd needs
MOST_CACHE_TOKENS = int(MOST_SPARE * USERS * TOKENS_EACH)
LOG = shell.LOGS / "lab-05.log"
_FLAGS_THAT_SIZE_THE_CACHE = (
    "--kv-cache-memory-bytes",
    "--gpu-memory-utilization",
    "--num-gpu-blocks-override",
)


def _check_limits(options: EngineOptions) -> tuple[int, int]:
    """The learner's batch size and context, if they let the crowd in."""
    requests, context = options.max_num_seqs, options.max_model_len
    if context is None or context == LONGEST_THAT_FITS:
        raise NotYet(
            "Your line lets a request grow to the model's longest context, and so take the room "
            "of others. Which flag limits a request's length?"
        )
    if requests is None:
        raise NotYet(
            "By default vLLM runs over a hundred requests at once, and preempts some when the "
            "cache is full. Which flag makes further requests wait?"
        )
    if context < TOKENS_EACH:
        raise NotYet(f"A request may have only {context:,} tokens. How long are the conversations?")
    if requests < USERS:
        raise NotYet(f"Only {requests} requests can run at once. How many people are there?")
    return requests, context


@dataclass(frozen=True)
class _Limits:
    """The most that the learner's server lets its users ask of the cache."""

    requests: int
    context: int
    block_tokens: int

    @property
    def blocks(self) -> int:
        return self.requests * math.ceil(self.context / self.block_tokens)

    @property
    def least_cache_tokens(self) -> int:
        return (self.blocks + 1) * self.block_tokens  # vLLM keeps one block for itself

    def above_the_crowds(self) -> str:
        """The flags that allow more than the crowd needs. Empty if there are none."""
        flags = []
        if self.requests > USERS:
            flags.append(f"--max-num-seqs {self.requests}")
        if self.context > TOKENS_EACH:
            flags.append(f"--max-model-len {self.context}")
        return " and ".join(flags)

    def too_high(self, for_what: str) -> NotYet:
        return NotYet(
            f"With {self.above_the_crowds()}, the running requests can need "
            f"{self.requests} x {self.context:,} = {self.requests * self.context:,} tokens, and "
            f"vLLM keeps one block more. That is too much for {for_what}. "
            "How many people are there, and how long are their conversations?"
        )


def _check_cache(tokens: int, limits: _Limits, options: EngineOptions, source: str) -> None:
    holds = f"{source}, the cache holds {tokens:,} tokens"
    how_many_bytes = "Which flag sets the cache's size exactly, in bytes?"
    if options.kv_cache_memory_bytes:
        how_many_bytes = "How many bytes do that many tokens take, in this dtype?"
    if tokens > MOST_CACHE_TOKENS:
        raise NotYet(
            f"{holds}, which is more than {MOST_SPARE} times the {USERS * TOKENS_EACH:,} that "
            f"the crowd needs. {how_many_bytes}"
        )
    if tokens >= limits.least_cache_tokens:
        return
    if tokens >= replace(limits, requests=USERS, context=TOKENS_EACH).least_cache_tokens:
        raise limits.too_high(f"your cache of {tokens:,} tokens, which is enough for the crowd")
    needed = limits.requests * limits.context
    if tokens < needed:
        raise NotYet(
            f"{holds}. But {limits.requests} requests of {limits.context:,} need {needed:,}. "
            f"{how_many_bytes}"
        )
    raise NotYet(
        f"{holds}, which is almost enough. The requests need {limits.blocks} blocks of "
        f"{limits.block_tokens} tokens, and vLLM keeps one more block for itself, which makes "
        f"{limits.least_cache_tokens:,} tokens. {how_many_bytes}"
    )


def _calculated_tokens(call: Call, options: EngineOptions, engine: Engine) -> int | None:
    """None if only vLLM can tell how large the cache will be."""
    if not options.kv_cache_memory_bytes or options.uncounted or call.value("--dtype") == "auto":
        return None
    number_bytes = DTYPE_BYTES[options.dtype or engine.dtype]
    if options.kv_cache_dtype:
        number_bytes = DTYPE_BYTES.get(options.kv_cache_dtype, 1)
    per_token = models.describe(engine.model).kv_bytes_per_token(number_bytes)
    return options.kv_cache_memory_bytes // per_token


def judge_lab(answer: object, engine: Engine) -> str:
    call, options = servers.read_line(answer, engine)
    if call.ranks > 1:
        raise NotYet("This lab has one device. Which of your flags asks for more?")
    block_tokens = call.count("--block-size", default=0) or engine.block_tokens
    limits = _Limits(*_check_limits(options), block_tokens)
    if limits.above_the_crowds() and limits.least_cache_tokens > MOST_CACHE_TOKENS:
        raise limits.too_high(f"the lab's largest cache, of {MOST_CACHE_TOKENS:,} tokens")
    tokens = _calculated_tokens(call, options, engine)
    if tokens is not None:
        _check_cache(tokens - tokens % block_tokens, limits, options, "By calculation")
    if all(call.value(flag) is None for flag in _FLAGS_THAT_SIZE_THE_CACHE):
        raise NotYet(
            "vLLM would fill its whole share with cache. Which flag sets the cache's size?"
        )

    machine = replace(
        engine.vllm_options(), max_model_len=None, max_num_seqs=None, kv_cache_memory_bytes=None
    )
    with servers.running(call, machine.flags(), engine, LOG) as client:
        _check_cache(serving.cache_tokens(LOG), limits, options, "By the log")
        servers.complete(client, "Hello", 1)
    line = serving.log_lines(LOG, "KV cache size")[0]
    return f"The server answered, and its log says: {re.sub(r'^.*?(?=KV cache size)', '', line)}"
