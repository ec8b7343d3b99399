"""One row in a transformers model: choosing its next token, and knowing when it is finished."""

import random
from collections.abc import Collection
from typing import Any

import torch

from shardlab.batch.request import OVERFLOWED, Answer, Request, answered, failed
from shardlab.batch.tokenizing import with_thinking_apart

OVERFLOW = -1  # in place of a token, where the logits are not finite
MAX_TOKENS_PER_CHARACTER = 4  # A character has up to four bytes, and each may be a token.
MIN_TEMPERATURE = 1e-6


class Row:
    def __init__(
        self, request: Request, prompt: list[int], tokenizer: Any, end_tokens: Collection[int]
    ) -> None:
        self.request = request
        self.prompt = prompt
        self.max_new_tokens: int = request.options["max_tokens"]
        self.max_length: int = len(prompt) + self.max_new_tokens
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._stop_texts: list[str] = request.options.get("stop", [])
        self.restart()

    def restart(self) -> None:
        self.generated: list[int] = []
        self.finish_reason = ""
        # With a generator of its own, a row's sample does not depend on the other rows.
        self.rng = random.Random(self.request.options.get("seed"))

    @property
    def last_token(self) -> int:
        return self.generated[-1] if self.generated else self.prompt[-1]

    @property
    def last_position(self) -> int:
        return len(self.prompt) + len(self.generated) - 1

    def _text(self, tokens: list[int]) -> str:
        skips = self.request.options.get("skip_special_tokens", True)
        text = self._tokenizer.decode(
            tokens, skip_special_tokens=skips, clean_up_tokenization_spaces=False
        )
        return str(text)

    def _has_reached_stop_text(self) -> bool:
        for stop_text in self._stop_texts:
            tail_length = MAX_TOKENS_PER_CHARACTER * len(stop_text) + 1
            if stop_text in self._text(self.generated[-tail_length:]):
                return True
        return False

    def add(self, token: int) -> None:
        self.generated.append(token)
        if token == OVERFLOW:
            self.finish_reason = "error"
        elif token in self._end_tokens or self._has_reached_stop_text():
            self.finish_reason = "stop"
        elif len(self.generated) == self.max_new_tokens:
            self.finish_reason = "length"

    def answer(self) -> Answer:
        row = self.request.row
        if self.last_token == OVERFLOW:
            return failed(row, OVERFLOWED)
        tokens = self.generated
        if self.last_token in self._end_tokens:
            tokens = tokens[:-1]
        text = self._text(tokens)
        stop_indexes = [text.index(stop) for stop in self._stop_texts if stop in text]
        if stop_indexes:
            text = text[: min(stop_indexes)]
        answer = answered(row, text, self.finish_reason, len(self.prompt), len(self.generated))
        return with_thinking_apart(answer, self.request, self._tokenizer, self.prompt, tokens)


def choose(logits: torch.Tensor, rows: list[Row]) -> list[int]:
    """The next token of each row: the likeliest one, or a sample under the row's own settings."""
    if any(row.request.options["temperature"] for row in rows):
        tokens = _sample(logits, rows)
    else:
        tokens = logits.argmax(-1)
    has_overflowed = ~logits.amax(-1).isfinite()
    return list(tokens.masked_fill(has_overflowed, OVERFLOW).tolist())


def _sample(logits: torch.Tensor, rows: list[Row]) -> torch.Tensor:
    vocabulary_size = logits.shape[1]
    settings = []
    for row in rows:
        options = row.request.options
        row_top_k = options.get("top_k") or vocabulary_size
        row_top_p = options.get("top_p", 1)
        settings.append([options["temperature"], row_top_k, row_top_p, row.rng.random()])
    # One copy to the device gives four columns, each with one value for each row.
    temperature, top_k, top_p, uniform = torch.tensor(settings, device=logits.device).split(1, 1)

    sorted_logits, sorted_tokens = logits.float().sort(descending=True, stable=True)
    largest = sorted_logits[:, :1]
    scaled = (sorted_logits - largest) / temperature.clamp(min=MIN_TEMPERATURE)
    ranks = torch.arange(vocabulary_size, device=logits.device)
    probabilities = scaled.masked_fill(ranks >= top_k, -torch.inf).softmax(-1)
    is_beyond_top_p = probabilities.cumsum(-1) - probabilities >= top_p
    cumulative = probabilities.masked_fill(is_beyond_top_p, 0).cumsum(-1)

    threshold = uniform * cumulative[:, -1:]
    chosen_rank = (cumulative < threshold).sum(-1, keepdim=True)
    chosen_rank = chosen_rank.masked_fill(temperature == 0, 0)  # greedy rows
    return sorted_tokens.gather(1, chosen_rank)[:, 0]
