"""What a chat window holds, and what its buttons do. The widget and the page only draw it."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from shardlab import ShardlabError
from shardlab.chat.conversation import Conversation
from shardlab.chat.message import STOPPED, Message, encodable

_REDRAW_S = 0.05


@dataclass(eq=False)
class Entry:
    """A message in the window. It stays there until Clear, even if its turn fails."""

    message: dict[str, str]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_queued: bool = False
    is_finished: bool = True
    is_stopped: bool = False
    error: str = ""
    unanswered: str = ""  # the question, if this turn did not get into the history


class Window:
    """A thread answers the messages in their order, so every method returns at once."""

    def __init__(
        self, conversation: Conversation, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self._conversation = conversation
        self._on_change = on_change
        self._lock = threading.Lock()
        self._turns: deque[tuple[Entry, Entry]] = deque()  # the first is being answered
        self._known_history = list(conversation.history)
        # Other threads read this list, so it is replaced and never changed.
        self.entries = [Entry(message) for message in conversation.history]

    def send(self, text: str) -> None:
        if not text.strip():
            return
        question = Entry({"role": "user", "content": encodable(text)})
        answer = Entry(Message(role="assistant", content=""), is_finished=False)
        with self._lock:
            answer.is_queued = bool(self._turns)
            self._turns.append((question, answer))
            self.entries = [*self.entries, question, answer]
            if not answer.is_queued:
                threading.Thread(target=self._answer_all, daemon=True).start()
        self._on_change()

    def stop(self) -> None:
        """End the current answer. A message that waits behind it is answered next."""
        with self._lock:
            if self._turns:
                _, answer = self._turns[0]
                answer.is_stopped = True

    def clear(self) -> None:
        with self._lock:
            for _, answer in self._turns:
                answer.is_stopped = True
            self.entries = []
            self._forget()
        self._on_change()

    def _forget(self) -> None:
        self._conversation.history.clear()
        self._known_history = []

    def _follow_history(self, question: Entry) -> None:
        """Show what another cell has done to the history since the last turn."""
        history, known = self._conversation.history, self._known_history
        place = self.entries.index(question)
        if history[: len(known)] == known:
            earlier = [*self.entries[:place], *map(Entry, history[len(known) :])]
        else:
            earlier = list(map(Entry, history))
        self.entries = [*earlier, *self.entries[place:]]

    def _answer_all(self) -> None:
        has_more = True
        while has_more:
            with self._lock:
                question, answer = self._turns[0]
                answer.is_queued = False
                is_wanted = question in self.entries
                if is_wanted:
                    self._follow_history(question)
            if is_wanted:
                self._answer(question.message["content"], answer)
            with self._lock:
                if question not in self.entries:  # Clear was pressed during this turn
                    self._forget()
                self._known_history = list(self._conversation.history)
                answer.is_finished = True
                self._turns.popleft()
                has_more = bool(self._turns)
            self._on_change()

    def _answer(self, text: str, answer: Entry) -> None:
        drawn_at = 0.0
        try:
            for message in self._conversation.turn(text, lambda: answer.is_stopped):
                answer.message = message
                if time.monotonic() - drawn_at > _REDRAW_S:
                    self._on_change()
                    drawn_at = time.monotonic()
        except ShardlabError as error:
            answer.error = encodable(error)
        except Exception as error:  # nobody would see a thread's traceback
            answer.error = f"The chat has failed ({type(error).__name__}: {error})."
        if not any(kept is answer.message for kept in self._conversation.history):
            answer.unanswered = text
            if not answer.error and isinstance(answer.message, Message):
                answer.message.finish_reason = STOPPED
