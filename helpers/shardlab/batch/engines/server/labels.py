"""Carrying out the labels' steps on a vLLM server. OpenAI's API alone cannot do them."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from shardlab.batch import tokenizing
from shardlab.batch.labels.labeller import Labeller, Read, Write, advance
from shardlab.batch.labels.tree import Logprobs
from shardlab.batch.options import Options
from shardlab.batch.request import Answer, Request
from shardlab.batch.tokenizing import Vocabulary

Post = Callable[[str, dict[str, Any]], Any]  # a path and a body, to the reply's JSON

TOKENIZE = "../tokenize"  # beside /v1
_DETOKENIZE = "../detokenize"
_REMEMBERED_TEXTS = 256
_TOP_LOGPROBS = 20  # the most that a server allows by default


def vocabulary(post: Post) -> Vocabulary:
    @functools.lru_cache(_REMEMBERED_TEXTS)
    def encode(text: str) -> list[int]:
        return list(post(TOKENIZE, {"prompt": text, "add_special_tokens": False})["tokens"])

    @functools.lru_cache(_REMEMBERED_TEXTS)
    def decode(tokens: tuple[int, ...]) -> str:
        return str(post(_DETOKENIZE, {"tokens": tokens})["prompt"])

    def render(messages: list[dict[str, Any]], variables: dict[str, Any]) -> list[int]:
        body = {"messages": messages, "chat_template_kwargs": variables}
        return list(post(TOKENIZE, body)["tokens"])

    return Vocabulary(encode, decode, render)


class ServerLabeller:
    """All threads share one. `post` must use the calling thread's connection."""

    def __init__(self, post: Post, options: Options, exact_spelling: bool) -> None:
        self._post = post
        self._options = options
        self._exact_spelling = exact_spelling
        self._vocabulary = vocabulary(post)
        self._lock = threading.Lock()

    @functools.cached_property
    def _labeller(self) -> Labeller:
        thinking = self._options.thinking
        self._vocabulary.check_thinking(thinking)
        return Labeller(
            self._vocabulary,
            self._options.labels,
            thinking,
            context=None,
            exact_spelling=self._exact_spelling,
        )

    def _likeliest(self, prompt: list[int], wanted: dict[str, list[int]]) -> dict[str, float]:
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": _TOP_LOGPROBS}
        reply = self._post("completions", body | wanted | {"return_tokens_as_token_ids": True})
        return dict(reply["choices"][0]["logprobs"]["top_logprobs"][0])

    def _read(self, read: Read) -> Logprobs:
        ((path, tokens),) = read.branches.items()
        prompt = [*read.prompt, *path]
        found = self._likeliest(prompt, {"logprob_token_ids": tokens})
        for token in tokens:
            # An older vLLM ignores that field, but always reports the token that it had to write.
            if f"token_id:{token}" not in found:
                found |= self._likeliest(prompt, {"allowed_token_ids": [token]})
        return {(*path, token): found[f"token_id:{token}"] for token in tokens}

    def _write(self, write: Write) -> list[int]:
        body = write.options | {"prompt": write.prompt, "return_token_ids": True}
        choice = self._post("completions", body)["choices"][0]
        if choice["finish_reason"] not in ("stop", "length"):
            raise ValueError("The server did not finish the thinking.")
        return list(choice["token_ids"])

    def _prompt(self, request: Request) -> list[int]:
        if isinstance(request.prompt, str):
            return list(self._post(TOKENIZE, {"prompt": request.prompt})["tokens"])
        assert self._vocabulary.render
        messages = tokenizing.text_only(request.prompt, way_out="--choices takes only text.")
        return self._vocabulary.render(messages, request.options.get("chat_template_kwargs", {}))

    def answer(self, request: Request) -> Answer:
        with self._lock:
            labeller = self._labeller
        steps = labeller.steps(request, self._prompt(request), isinstance(request.prompt, str))
        step = advance(request.row, steps)
        while not isinstance(step, dict):
            result = self._read(step) if isinstance(step, Read) else self._write(step)
            step = advance(request.row, steps, result)
        return step
