"""Lesson 05: the `vllm serve` line whose log shows room for a given crowd."""

import math
import re
from dataclasses import replace

from shardlab import models, serving
from shardlab.exercises.labs import servers, shell
from shardlab.exercises.labs.lab import NotYet
from shardlab.plumbing.units import DTYPE_BYTES
from shardlab.settings import Engine
from shardlab.vllm.engine_options import LONGEST_THAT_FITS, EngineOptions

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


def judge(answer: object, engine: Engine) -> str:
    call, options = servers.read_line(answer, engine)
    if call.tp * call.pp * call.replicas > 1:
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
