"""Chats as people store them: OpenAI's messages, ShareGPT's turns, or either one as text."""

import ast
import json
import re
from typing import Any

from shardlab.batch.request import RowError

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


def is_chat(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(message, dict) and "role" in message for message in value)


def looks_like_chat(text: str) -> bool:
    return bool(_CHAT_AS_TEXT.match(text))


def from_text(cell: str) -> Any:
    """Read a cell of JSON, or of Python's notation, which is what pandas writes."""
    try:
        return json.loads(cell)
    except (ValueError, RecursionError) as error:
        with_commas = cell.replace("}\n {", "}, {")  # numpy prints its arrays with none
        try:
            return json.loads(json.dumps(ast.literal_eval(with_commas)))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise RowError(f"The messages are not valid JSON: {error}.") from error


def _message(turn: Any) -> Any:
    if not isinstance(turn, dict):
        return turn
    if "role" not in turn and "from" in turn and "value" in turn:
        speaker = str(turn["from"]).lower()
        return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": turn["value"]}
    return turn


def messages(prompt: Any) -> list[dict[str, Any]]:
    turns = [_message(turn) for turn in prompt] if isinstance(prompt, list) else []
    if not is_chat(turns) or not all("content" in turn or "tool_calls" in turn for turn in turns):
        raise RowError(
            'A prompt is text, or a list of messages like {"role": "user", "content": "..."}.'
        )
    return turns
