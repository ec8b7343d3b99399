"""A model's answer, and the pieces in which it arrives."""

from typing import NamedTuple

from shardlab.models import thinking_marks

STOPPED = "stopped by the user"  # in place of the server's finish reason


def encodable(text: object) -> str:
    """JSON can carry half of an emoji, which could be neither shown nor sent again."""
    return str(text).encode(errors="replace").decode()


class Silence(NamedTuple):
    seconds: float = 0  # since the server last sent something
    is_unhealthy: bool = False


class Piece(NamedTuple):
    text: str = ""
    thinking: str = ""
    finish_reason: str | None = None
    silence: Silence = Silence()


class Message(dict[str, str]):
    """An entry of the history. Its attributes are only shown, and are never sent to the server."""

    thinking = ""
    finish_reason: str | None = None  # None while the answer grows
    silence = Silence()

    def parts(self) -> tuple[str, str]:
        """The thinking and the answer. A server with no reasoning parser sends both as text."""
        text = self["content"]
        if self.thinking:
            return self.thinking.strip(), text.lstrip()
        marks = thinking_marks.started_in(text)
        if marks is None:
            return "", text
        thought, answer = thinking_marks.parts_of(text, marks)
        return thought.strip(), (answer or "").lstrip()
