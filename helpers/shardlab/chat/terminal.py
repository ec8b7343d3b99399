"""The chat in a terminal."""

import contextlib
import re
import sys

from shardlab import ShardlabError
from shardlab.chat.conversation import Conversation

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_HELP = "/clear forgets the conversation, and /exit or Ctrl-D ends it."


def _printable(text: str) -> str:
    """The server's text without the characters that a terminal would take as commands."""
    return _CONTROL_CHARACTERS.sub("", text)


def _print_answer(conversation: Conversation, text: str) -> None:
    try:
        for piece in conversation.ask(text):
            print(_printable(piece), end="", flush=True)
        if conversation.cut_short:
            has_answer = conversation.history[-1]["content"]
            print(" [cut short]" if has_answer else "[cut short while thinking]", end="")
    finally:
        print()


def _handle_typed_line(conversation: Conversation, text: str) -> None:
    if text == "/clear":
        conversation.history.clear()
    elif text in ("/exit", "/quit"):
        raise EOFError
    elif text == "/help":
        print(f"Each line is one message. {_HELP}")
    elif text:
        try:
            _print_answer(conversation, text)
        except ShardlabError as error:
            print(_printable(str(error)), file=sys.stderr)
        except KeyboardInterrupt:  # Ctrl-C ends the answer, not the chat
            pass


def _talk_to_a_person(conversation: Conversation) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` line editing)

    print(f"{_printable(conversation.model)}. {_HELP}")
    with contextlib.suppress(EOFError):
        while True:
            _handle_typed_line(conversation, input("> ").strip())


def talk(conversation: Conversation) -> None:
    """Answer each line of standard input. If that is a pipe or a file, an error ends the chat."""
    if sys.stdin.isatty():
        _talk_to_a_person(conversation)
        return
    for line in sys.stdin:
        if line.strip():
            _print_answer(conversation, line.strip())
