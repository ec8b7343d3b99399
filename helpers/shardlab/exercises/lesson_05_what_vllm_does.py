"""The checks of lesson 05: What does vLLM do differently?"""

import math
import re
from dataclasses import replace

from shardlab import models, serving
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import servers, shell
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
LOG = shell.LOGS / "lab-05.log"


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


def _check_cache(tokens: int, requests: int, context: int, block_tokens: int, source: str) -> None:
    if tokens < requests * context:
        raise NotYet(
            f"{source}, the cache holds {tokens:,} tokens. But {requests} requests of {context:,} "
            f"need {requests * context:,}. How many bytes does one token take in this dtype?"
        )
    blocks = requests * math.ceil(context / block_tokens)
    if tokens // block_tokens <= blocks:
        raise NotYet(
            f"{source}, the cache holds {tokens:,} tokens, which is almost enough. The requests "
            f"need {blocks} blocks of {block_tokens} tokens, and vLLM keeps one more block for "
            "itself. How many bytes is that?"
        )
    if tokens > MOST_SPARE * USERS * TOKENS_EACH:
        raise NotYet(
            f"{source}, the cache holds {tokens:,} tokens, which is more than {MOST_SPARE} times "
            "what the crowd needs. How many tokens does the crowd need, and so how many bytes?"
        )


def _calculated_tokens(options: EngineOptions, engine: Engine, cache_bytes: int) -> int:
    number_bytes = DTYPE_BYTES[options.dtype or engine.dtype]
    if options.kv_cache_dtype:
        number_bytes = DTYPE_BYTES.get(options.kv_cache_dtype, 1)
    per_token = models.describe(engine.model).kv_bytes_per_token(number_bytes)
    return cache_bytes // per_token // engine.block_tokens * engine.block_tokens


def judge_lab(answer: object, engine: Engine) -> str:
    call, options = servers.read_line(answer, engine)
    if call.ranks > 1:
        raise NotYet("This lab has one device. Which of your flags asks for more?")
    requests, context = _check_limits(options)
    if options.kv_cache_memory_bytes:
        tokens = _calculated_tokens(options, engine, options.kv_cache_memory_bytes)
        _check_cache(tokens, requests, context, engine.block_tokens, "By calculation")
    elif not options.gpu_memory_utilization:
        raise NotYet(
            "vLLM would fill its whole share with cache. Which flag sets the cache's size?"
        )

    machine = replace(
        engine.vllm_options(), max_model_len=None, max_num_seqs=None, kv_cache_memory_bytes=None
    )
    with servers.running(call, machine.flags(), engine, LOG) as client:
        _check_cache(
            serving.cache_tokens(LOG), requests, context, engine.block_tokens, "By the log"
        )
        servers.complete(client, "Hello", 1)
    line = serving.log_lines(LOG, "KV cache size")[0]
    return f"The server answered, and its log says: {re.sub(r'^.*?(?=KV cache size)', '', line)}"
