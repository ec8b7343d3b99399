"""From a server's reply to an answer."""

import json
from collections.abc import Callable
from typing import Any

from shardlab.batch import thinking, validation
from shardlab.batch.request import CUT_SHORT, Answer, Request, answered, failed
from shardlab.models import thinking_marks
from shardlab.models.thinking_marks import Marks

# Gives the marks with which the chat template opens the thinking under these variables, or None.
OpenedBy = Callable[[dict[str, Any]], Marks | None]
NOT_KNOWN = Marks("", "", "")  # from a server that does not show its chat template's tokens


def _opened_by_prompt(request: Request, text: str, opened_by: OpenedBy) -> Marks | None:
    """An end mark alone proves nothing, since an answer may be about that mark."""
    if isinstance(request.prompt, str):
        return thinking_marks.opened_by(request.prompt)
    variables = request.options.get("chat_template_kwargs", {})
    marks = opened_by(variables)
    if marks != NOT_KNOWN:
        return marks
    if variables.get("enable_thinking"):
        marks = thinking_marks.ended_in(text) or thinking_marks.ALL_MARKS[0]
        return None if marks.start in text else marks
    return None


def _marks_in(answer: Answer, request: Request, opened_by: OpenedBy) -> Marks | None:
    """For a server that has no reasoning parser, and so leaves the thinking in the text."""
    text = answer["response"]
    started = thinking_marks.started_in(text)
    wants_json = validation.wants_json(request.options.get("response_format"))
    if started or (wants_json and text.lstrip().startswith(thinking.JSON_STARTS)):
        return started
    may_be_unfinished = answer["finish_reason"] == CUT_SHORT or "stop" in request.options
    if not (may_be_unfinished or thinking_marks.ended_in(text)):
        return None
    marks = _opened_by_prompt(request, text, opened_by)
    return marks if marks and (may_be_unfinished or marks.end in text) else None


def _finish_reason(choice: Any, request: Request, new_tokens: int | None) -> str | None:
    reason: str | None = choice.get("finish_reason")
    if reason in ("abort", "error"):
        raise ValueError("The server did not finish the answer.")
    if reason is None and (new_tokens or 0) >= request.options["max_tokens"]:
        return CUT_SHORT
    return validation.by_our_name(reason)


def answer_in(content: Any, request: Request, opened_by: OpenedBy) -> Answer:
    """Raises ValueError, LookupError or the like for a reply that is no finished completion."""
    choice = content["choices"][0]
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    text = message.get("content")
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    usage = content.get("usage") or {}
    new_tokens = usage.get("completion_tokens")
    reason = _finish_reason(choice, request, new_tokens)
    if message.get("tool_calls"):
        calls = json.dumps(message["tool_calls"])
        return failed(request.row, f"The model called a tool, and only text is kept: {calls}")
    answer = answered(request.row, text or "", reason, usage.get("prompt_tokens"), new_tokens)
    if reasoning or (text is None and reason == CUT_SHORT):
        return thinking.with_reasoning(answer, reasoning or "", text)
    if not isinstance(text, str):
        cause = f"The reply has no text (finish reason {reason}): {json.dumps(choice)}"
        return failed(request.row, cause)
    marks = _marks_in(answer, request, opened_by)
    return (
        thinking.with_reasoning(answer, *thinking_marks.parts_of(text, marks)) if marks else answer
    )
