"""The chat in a terminal."""

import contextlib
import re
import signal
import sys
from collections.abc import Callable, Iterator

from shardlab import ShardlabError
from shardlab.chat.conversation import Conversation
from shardlab.chat.message import STOPPED, Message

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_HELP = "Ctrl-C stops an answer. /clear forgets the conversation, and /exit or Ctrl-D ends it."


def _printable(text: str) -> str:
    """The server's text without the characters that a terminal would take as commands."""
    return _CONTROL_CHARACTERS.sub("", text)


def _print_answer(
    conversation: Conversation, text: str, is_stopped: Callable[[], bool] = lambda: False
) -> None:
    answer, printed = Message(content=""), 0
    try:
        for answer in conversation.turn(text, is_stopped):
            print(_printable(answer["content"][printed:]), end="", flush=True)
            printed = len(answer["content"])
        if answer.finish_reason == "length":
            print(" [cut short]" if printed else "[cut short while thinking]", end="")
        elif answer.finish_reason in (STOPPED, None):
            print(" [stopped]" if printed else "[stopped]", end="")
    finally:
        print()


@contextlib.contextmanager
def _ctrl_c_as_stop() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C was pressed."""
    presses: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: presses.append(number))
    try:
        yield lambda: bool(presses)
    finally:
        signal.signal(signal.SIGINT, usual)


@contextlib.contextmanager
def _keeping_typed_text() -> Iterator[None]:
    """Keep what is typed during an answer for the next prompt.

    A terminal would print it in the answer, cut its lines at 4,095 bytes, and drop it at Ctrl-C.
    """
    if sys.platform == "win32":
        yield
        return
    import termios
    import tty

    usual = termios.tcgetattr(sys.stdin)
    keeping = termios.tcgetattr(sys.stdin)
    keeping[tty.LFLAG] = usual[tty.LFLAG] & ~(termios.ECHO | termios.ICANON) | termios.NOFLSH
    termios.tcsetattr(sys.stdin, termios.TCSANOW, keeping)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


def _handle_message(conversation: Conversation, text: str) -> None:
    command = text.strip()
    if command == "/clear":
        conversation.history.clear()
    elif command in ("/exit", "/quit"):
        raise EOFError
    elif command == "/help":
        print(f"Enter sends a message. Lines that are pasted together are one message. {_HELP}")
    elif command:
        try:
            with _ctrl_c_as_stop() as is_stopped, _keeping_typed_text():
                _print_answer(conversation, text, is_stopped)
        except ShardlabError as error:
            print(_printable(str(error)), file=sys.stderr)


def _talk_to_a_person(conversation: Conversation) -> None:
    with contextlib.suppress(ImportError):
        import readline  # importing it gives `input` line editing

        # The terminal then marks pasted text, so that its line breaks do not count as Enter.
        readline.parse_and_bind("set enable-bracketed-paste on")

    print(f"{_printable(conversation.model)}. {_HELP}")
    with contextlib.suppress(EOFError):
        while True:
            try:
                _handle_message(conversation, input("> "))
            except KeyboardInterrupt:  # one Ctrl-C too many must not end the conversation
                print("\nTo end the chat, type /exit or press Ctrl-D.")


def talk(conversation: Conversation) -> None:
    """Answer each line of standard input. If that is a pipe or a file, an error ends the chat."""
    if sys.stdin.isatty():
        _talk_to_a_person(conversation)
        return
    for line in sys.stdin:
        if line.strip():
            _print_answer(conversation, line.strip())
