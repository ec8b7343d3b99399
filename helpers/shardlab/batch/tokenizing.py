"""From a request to tokens and back, and what a tokenizer shows about thinking."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from shardlab import InputError
from shardlab.batch import thinking
from shardlab.batch.request import Answer, Request, RowError
from shardlab.models import thinking_marks
from shardlab.models.thinking_marks import Marks

SAMPLING = frozenset(
    {"max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "chat_template_kwargs"}
)
ONLY_IN_VLLM = frozenset(
    {"response_format", "frequency_penalty", "presence_penalty", "repetition_penalty", "min_p"}
)
NO_TEMPLATE_NOTE = "This model has no chat template, so each prompt is given to it as it stands."
_PROBE = [{"role": "user", "content": "Hello"}]


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, here or in a server. No call adds or drops a special token."""

    encode: Callable[[str], list[int]]
    decode: Callable[[tuple[int, ...]], str]
    # The tokens of a chat, with these variables for its template. None without a template.
    render: Callable[[list[dict[str, Any]], dict[str, Any]], list[int]] | None

    @functools.cached_property
    def thinking_tokens(self) -> dict[int, Marks]:
        """The tokens with which this model can start to think."""
        found = {}
        for marks in thinking_marks.ALL_MARKS:
            tokens = self.encode(marks.first_token)
            if len(tokens) == 1 and self.decode(tuple(tokens)).strip() == marks.first_token:
                found[tokens[0]] = marks
        return found

    def opened_by(self, prompt: Sequence[int]) -> Marks | None:
        return thinking_marks.opened_by(self.decode(tuple(prompt[-thinking.TAIL_TOKENS :])))

    def opened_under(self, variables: dict[str, Any]) -> Marks | None:
        """The marks with which the chat template opens the thinking, if it does."""
        return self.opened_by(self.render(_PROBE, variables)) if self.render else None

    def _probe(self, thinks: bool) -> list[int]:
        return self.render(_PROBE, thinking_marks.template_variables(thinks)) if self.render else []

    @functools.cached_property
    def has_switch(self) -> bool:
        return self._probe(thinks=True) != self._probe(thinks=False)

    def check_thinking(self, wanted: str | None) -> None:
        """Refuse a value of --thinking that this model cannot follow."""
        if wanted is None or self.has_switch:
            return
        is_opened = self.opened_by(self._probe(thinks=True)) is not None
        if wanted == "on" and not (is_opened or self.thinking_tokens):
            raise InputError(
                "This model does not think: it has no tokens for thinking, and its chat template "
                "has no switch. Leave out --thinking, or choose a reasoning model."
            )
        always_thinks = any(not marks.can_be_off for marks in self.thinking_tokens.values())
        if wanted == "off" and (is_opened or always_thinks):
            raise InputError(thinking.ALWAYS_THINKS)


def _decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    return str(tokenizer.decode(list(tokens), skip_special_tokens=False))


def _render(tokenizer: Any, messages: list[dict[str, Any]], variables: dict[str, Any]) -> list[int]:
    tokens = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=False, **variables
    )
    return list(tokens)


def vocabulary(tokenizer: Any) -> Vocabulary:
    has_template = getattr(tokenizer, "chat_template", True)
    return Vocabulary(
        encode=functools.partial(tokenizer.encode, add_special_tokens=False),
        decode=functools.partial(_decode, tokenizer),
        render=functools.partial(_render, tokenizer) if has_template else None,
    )


def text_only(messages: list[dict[str, Any]], way_out: str) -> list[dict[str, Any]]:
    """The messages with each content as one text, also if that is given as a list of parts."""
    joined = []
    for message in messages:
        parts = message.get("content")
        if not isinstance(parts, list):
            joined.append(message)
        elif all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            joined.append(message | {"content": "\n".join(part["text"] for part in parts)})
        else:
            raise RowError(f"This message holds more than text. {way_out}")
    return joined


def continues_text(request: Request, tokenizer: Any) -> bool:
    return isinstance(request.prompt, str) or not tokenizer.chat_template


def _prompt_for(tokenizer: Any, request: Request) -> str | list[dict[str, Any]]:
    if isinstance(request.prompt, str):
        return request.prompt
    messages = text_only(request.prompt, way_out="For images and sound, use --server.")
    if tokenizer.chat_template:
        return messages
    if len(messages) > 1:
        raise RowError(
            "This model has no chat template for several messages. Choose an instruct model."
        )
    return str(messages[0]["content"])


def encode(request: Request, tokenizer: Any, supported_options: Collection[str]) -> list[int]:
    """The prompt's tokens. Raises RowError for a request that the engine cannot answer."""
    unsupported = sorted(set(request.options) - set(supported_options))
    if unsupported:
        raise RowError(
            f"This engine has no {', '.join(unsupported)}. Take it out of the row, or use --server."
        )
    prompt = _prompt_for(tokenizer, request)
    try:
        if isinstance(prompt, str):
            tokens = tokenizer.encode(prompt)
        else:
            tokens = _render(tokenizer, prompt, request.options.get("chat_template_kwargs", {}))
    except Exception as error:  # a chat template may raise anything
        raise RowError(
            f"The tokenizer or its chat template refuses this prompt: {error}"
        ) from error
    if not tokens:
        raise RowError("The prompt has no tokens.")
    return list(tokens)


def check_length(prompt_tokens: int, new_tokens: int, context: int | None) -> None:
    if context and prompt_tokens + new_tokens > context:
        raise RowError(
            f"Too long: {prompt_tokens:,} prompt tokens and {new_tokens:,} new ones exceed the "
            f"context of {context:,}. Raise --max-model-len if you gave it, or shorten this row "
            "in a file of its own."
        )


def _without_special_tokens(text: str, tokenizer: Any, tokens: list[int]) -> str:
    for token in set(tokens):
        if not tokenizer.decode([token], skip_special_tokens=True):
            special = _decode(tokenizer, [token])
            text = text.replace(special, "") if special.strip() else text
    return text


def with_thinking_apart(
    answer: Answer, request: Request, tokenizer: Any, prompt: list[int], generated: list[int]
) -> Answer:
    """The marks may be special tokens, which the answer's text lacks. So this reads the tokens."""
    text = _decode(tokenizer, generated)
    opened = thinking_marks.opened_by(_decode(tokenizer, prompt[-thinking.TAIL_TOKENS :]))
    marks = thinking_marks.started_in(text) or opened
    if marks is None:
        return answer
    if "response_format" in request.options and text.lstrip().startswith(thinking.JSON_STARTS):
        return answer
    for stop in request.options.get("stop", []):
        text = text.partition(stop)[0]
    reasoning, response = thinking_marks.parts_of(text, marks)
    if response is not None:
        response = _without_special_tokens(response, tokenizer, generated)
    reasoning = _without_special_tokens(reasoning, tokenizer, generated)
    return thinking.with_reasoning(answer, reasoning, response)
