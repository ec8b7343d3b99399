"""The marks that reasoning models write around their thinking."""

from typing import NamedTuple


class Marks(NamedTuple):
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
# vLLM's parsers for the models whose thinking cannot be switched off.
PARSERS_WITHOUT_SWITCH = ("deepseek_r1", "minimax_m2", "openai_gptoss")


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


def parts_of(text: str, marks: Marks) -> tuple[str, str | None]:
    """The thinking, and what follows it if it has ended."""
    reasoning, end, response = text.lstrip().removeprefix(marks.start).partition(marks.end)
    return reasoning, response if end else None
