"""A window's entries as HTML. What people or models wrote is shown as text, never as markup."""

import html
from typing import NamedTuple

from shardlab.chat.message import STOPPED, Message
from shardlab.chat.window import Entry

_NOTED_SILENCE_S = 2
_SPEAKERS = {"user": ("You", "#0072B2"), "assistant": ("Model", "#009E73")}
_ERROR_COLOUR = "#D55E00"
_TEXT_STYLE = "white-space:pre-wrap;line-height:1.45;overflow-wrap:anywhere"


class Parts(NamedTuple):
    """A window replaces only the parts that change, so that clicks and selections survive."""

    colour: str
    speaker: str
    thinking_title: str  # plain text, and empty if there is no thinking
    thinking: str
    text: str
    remarks: str


def _text(text: str, css_class: str) -> str:
    return f'<div class="{css_class}" style="{_TEXT_STYLE}">{html.escape(text)}</div>'


def _status(entry: Entry, message: Message, has_answer: bool) -> str:
    if entry.is_queued:
        return "Waiting for the earlier answer to end…"
    if entry.error:
        return "The model will not remember this turn."
    if message.finish_reason == STOPPED:
        return "Stopped."
    if message.finish_reason == "length":
        return (
            "Cut short."
            if has_answer
            else "Cut short while it was thinking, so there is no answer."
        )
    if message.finish_reason:
        return "" if has_answer else "The model gave no answer."
    if message.silence.is_unhealthy:
        return (
            f"The server has been silent for {message.silence.seconds:.0f} s, and does not answer "
            "its health check. Press Stop, and look at its job and its log."
        )
    if message.silence.seconds >= _NOTED_SILENCE_S:
        return f"Waiting for the server: {message.silence.seconds:.0f} s"
    return "" if has_answer else "Waiting for the answer…"


def parts_of(entry: Entry) -> Parts:
    message = entry.message
    role = html.escape(message["role"])
    name, colour = _SPEAKERS.get(role, (role, "gray"))
    thought, text, status = "", message["content"], ""
    if isinstance(message, Message):
        thought, text = message.parts()
        status = _status(entry, message, has_answer=bool(text))
    remarks = ""
    if entry.error:
        label = f'<b style="color:{_ERROR_COLOUR}">Error</b>'
        remarks = f'<div style="margin-top:6px">{label}{_text(entry.error, "chat-error")}</div>'
    if status:
        remarks += f"<i>{_text(status, 'chat-status')}</i>"
    return Parts(
        colour=_ERROR_COLOUR if entry.error else colour,
        speaker=f"<b>{name}</b>",
        thinking_title=f"Thinking ({len(thought):,} characters)" if thought else "",
        thinking=_text(thought, "chat-thinking") if thought else "",
        text=_text(text, f"chat-{role}") if text else "",
        remarks=remarks,
    )
