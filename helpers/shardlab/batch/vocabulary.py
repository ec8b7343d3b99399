"""What labelling and --thinking need to know about a model's tokens."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardlab import InputError
from shardlab.batch import thinking
from shardlab.models import thinking_marks
from shardlab.models.thinking_marks import Marks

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
