"""Telling a reasoning model's thinking from its answer, the same way for all engines."""

from typing import NamedTuple

from ._request import CUT_SHORT, Answer

TAIL_TOKENS = 6  # of a prompt, which are enough to show whether it has opened the thinking
OUT_OF_TOKENS = "The model was still reasoning when its tokens ran out. Raise --max-new-tokens."
_STOPPED = (
    "The model stopped before its reasoning was complete, so there is no answer. "
    "A --stop text also ends the reasoning."
)


class Marks(NamedTuple):
    """The texts around the thinking."""

    first_token: str  # of `start`, in the vocabulary of a model that uses these marks
    start: str
    end: str
    can_be_off: bool = True


ALL_MARKS = (
    Marks("<think>", "<think>", "</think>"),
    Marks("<|channel>", "<|channel>thought", "<channel|>"),  # Gemma 4
    Marks("[THINK]", "[THINK]", "[/THINK]"),  # Mistral
    Marks("<seed:think>", "<seed:think>", "</seed:think>"),
    Marks(  # gpt-oss
        "<|channel|>",
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        can_be_off=False,
    ),
)


def template_variables(thinks: bool) -> dict[str, bool]:
    """Chat templates have two names for their switch, and ignore the one that they do not know."""
    return {"enable_thinking": thinks, "thinking": thinks}


def opened_by(prompt_tail: str) -> Marks | None:
    """Some chat templates write the start mark themselves, so that the model writes no other."""
    return next((marks for marks in ALL_MARKS if prompt_tail.rstrip().endswith(marks.start)), None)


def started_in(text: str) -> Marks | None:
    return next((marks for marks in ALL_MARKS if text.lstrip().startswith(marks.start)), None)


def ended_in(text: str) -> Marks | None:
    return next((marks for marks in ALL_MARKS if marks.end in text), None)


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


def parts_of(text: str, marks: Marks) -> tuple[str, str | None]:
    """The thinking, and what follows it if it has ended."""
    reasoning, end, response = text.lstrip().removeprefix(marks.start).partition(marks.end)
    return reasoning, response if end else None


def separated(answer: Answer) -> Answer:
    """The answer with its thinking apart, if its text begins with a start mark."""
    marks = started_in(answer["response"])
    if marks is None:
        return answer
    return with_reasoning(answer, *parts_of(answer["response"], marks))
