"""Telling a reasoning model's thinking from its answer, the same way for all engines."""

from shardlab.batch.request import CUT_SHORT, Answer
from shardlab.models import thinking_marks

TAIL_TOKENS = 6  # of a prompt, which are enough to show whether it has opened the thinking
JSON_STARTS = ("{", '["', "[{")  # of an answer whose schema has left no room for thinking
OUT_OF_TOKENS = "The model was still reasoning when its tokens ran out. Raise --max-new-tokens."
ALWAYS_THINKS = (
    "This model always thinks: its chat template has no switch. Leave out --thinking off. "
    "The thinking then goes into the column `reasoning`."
)
_STOPPED = (
    "The model stopped before its reasoning was complete, so there is no answer. "
    "A --stop text also ends the reasoning."
)


def with_reasoning(answer: Answer, reasoning: str, response: str | None) -> Answer:
    """The answer in its two parts. With no `response`, the thinking never ended."""
    parts = {name: value for name, value in answer.items() if name != "response"}
    if reasoning.strip():
        parts["reasoning"] = reasoning.strip()
    is_cut_short = answer["finish_reason"] == CUT_SHORT
    if is_cut_short and not (response and response.strip()):
        return parts | {"error": OUT_OF_TOKENS}
    if response is None:
        return parts | {"error": _STOPPED}
    return parts | {"response": response.lstrip()}


def separated(answer: Answer) -> Answer:
    """The answer with its thinking apart, if its text begins with a start mark."""
    marks = thinking_marks.started_in(answer["response"])
    if marks is None:
        return answer
    return with_reasoning(answer, *thinking_marks.parts_of(answer["response"], marks))
