"""What an engine gets and gives: a request, and an answer or an error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Answer = dict[str, Any]  # `row`, and either `error` or the fields that `answered` gives
Record = dict[str, Any]  # one row of the input, by column
OnReady = Callable[[dict[str, Any]], None]  # is told what an engine has loaded, for run.json

MAX_ERROR_CHARACTERS = 600
CUT_SHORT = "length"  # the finish_reason of an answer that reached its limit of tokens
SKIPPED = "skipped"  # the finish_reason of a row with nothing to ask
OVERFLOWED = "The model's numbers overflowed. Start again with: --dtype float32 --overwrite"


@dataclass(frozen=True)
class Request:
    row: int  # counted from 0; with --samples, each sample has a number of its own
    prompt: str | list[dict[str, Any]]  # text to continue unchanged, or chat messages
    # By their names in vLLM's OpenAI API. max_tokens and temperature are always present.
    options: dict[str, Any]
    failed_before: bool = False


class RowError(Exception):
    """This row cannot be answered, but the others may be."""


class EmptyRow(RowError):
    """This row has nothing to ask."""


def answered(
    row: int, text: str, reason: str | None, prompt_tokens: int | None, new_tokens: int | None
) -> Answer:
    return {
        "row": row,
        "response": text,
        "finish_reason": reason,
        "prompt_tokens": prompt_tokens,
        "completion_tokens": new_tokens,
    }


def skipped(row: int) -> Answer:
    return answered(row, "", SKIPPED, 0, 0)


def one_line(cause: object) -> str:
    """An error's text, on one line of limited length."""
    return " ".join(str(cause).split())[:MAX_ERROR_CHARACTERS]


def failed(row: int, cause: object) -> Answer:
    return {"row": row, "error": one_line(cause)}
