"""A conversation as HTML. What people or models wrote is shown as text, never as markup."""

import html
from collections.abc import Callable, Iterator
from contextlib import closing

from shardlab import ShardlabError
from shardlab.chat.conversation import Conversation
from shardlab.chat.message import STOPPED, Message

_NOTED_SILENCE_S = 2
_SPEAKERS = {
    "user": ("You", "#0072B2"),
    "assistant": ("Model", "#009E73"),
    "error": ("Error", "#D55E00"),
}
_MESSAGE_STYLE = "padding:2px 10px;margin:8px 0;line-height:1.45;overflow-wrap:anywhere"
# A reversed column stays scrolled to its end as it grows.
_FRAME_STYLE = "display:flex;flex-direction:column-reverse;max-height:60vh;overflow-y:auto"


def _text(text: str, css_class: str) -> str:
    return f'<div class="{css_class}" style="white-space:pre-wrap">{html.escape(text)}</div>'


def _remark(message: Message, has_answer: bool) -> str:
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


def _answer(message: Message) -> str:
    thought, text = message.parts()
    folded = ""
    if thought:
        summary = f"<summary>Thinking ({len(thought):,} characters)</summary>"
        folded = f"<details>{summary}{_text(thought, 'chat-thinking')}</details>"
    remark = _remark(message, has_answer=bool(text))
    status = f'<i class="chat-status">{remark}</i>' if remark else ""
    return folded + _text(text, "chat-assistant") + status


def _block(message: dict[str, str]) -> str:
    role = html.escape(message["role"])
    name, colour = _SPEAKERS.get(role, (role, "gray"))
    text = (
        _answer(message)
        if isinstance(message, Message)
        else _text(message["content"], f"chat-{role}")
    )
    style = f"border-left:4px solid {colour};{_MESSAGE_STYLE}"
    return f'<div style="{style}"><b>{name}</b><div>{text}</div></div>'


def render(messages: list[dict[str, str]]) -> str:
    blocks = "".join(_block(message) for message in messages)
    return f'<div role="log" style="{_FRAME_STYLE}"><div>{blocks}</div></div>'


def during_turn(
    conversation: Conversation, text: str, is_stopped: Callable[[], bool]
) -> Iterator[tuple[str, str]]:
    """Ask, and yield the transcript each time that it changes, together with any unsent text.

    The unsent text is for the input box. It is the question if that got no answer, or else empty.
    """
    earlier = list(conversation.history)
    question = {"role": "user", "content": text}
    shown = render([*earlier, question, Message(role="assistant", content="")])
    yield shown, ""
    try:
        with closing(conversation.turn(text, is_stopped)) as answers:
            for answer in answers:
                transcript = render([*earlier, question, answer])
                if transcript != shown:
                    shown = transcript
                    yield shown, ""
    except ShardlabError as error:
        yield render([*earlier, {"role": "error", "content": str(error)}]), text
        return
    yield render(conversation.history), text if conversation.history == earlier else ""
