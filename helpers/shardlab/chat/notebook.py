"""The chat window as Jupyter widgets."""

import threading
import time
from typing import Any

from ipywidgets import HTML, Accordion, Button, Checkbox, HBox, Text, Textarea, VBox

from shardlab.chat.conversation import Conversation
from shardlab.chat.transcript import parts_of
from shardlab.chat.window import Entry, Window

# The browser holds back typed letters until the kernel has confirmed the earlier ones, but it
# sends Enter at once. So a message's last letters can arrive this long after the earlier ones.
_LAST_KEYS_S = 0.3


class _Block:
    """The widgets of one entry."""

    def __init__(self) -> None:
        self.is_finished = False
        self._speaker, self._thinking, self._text, self._remarks = HTML(), HTML(), HTML(), HTML()
        self._fold = Accordion([self._thinking], layout={"display": "none"})
        self.widget = VBox(
            [self._speaker, self._fold, self._text, self._remarks],
            layout={"padding": "0 8px", "margin": "4px 0", "flex": "none"},
        )

    def draw(self, entry: Entry) -> None:
        self.is_finished = entry.is_finished  # first, because the entry may finish meanwhile
        parts = parts_of(entry)
        self.widget.layout.border_left = f"4px solid {parts.colour}"
        self._speaker.value = parts.speaker
        self._fold.titles = (parts.thinking_title,)
        self._fold.layout.display = None if parts.thinking else "none"
        self._thinking.value = parts.thinking
        self._text.value = parts.text
        self._remarks.value = parts.remarks

    def close(self) -> None:
        for widget in (self.widget, *self.widget.children, self._thinking):
            widget.close()


class NotebookWindow:
    def __init__(self, conversation: Conversation) -> None:
        self._window = Window(conversation, self._draw)
        self._lock = threading.RLock()
        self._blocks: dict[Entry, _Block] = {}
        self._typed_at = 0.0
        self._is_taking = False

        # Only a box of one line reports Enter, but it turns pasted line breaks into spaces.
        wide = {"flex": "1 1 260px", "width": "auto", "min_width": "0"}
        self._line = Text(placeholder="Type, then press Enter", description="Message", layout=wide)
        self._line.on_msg(self._send_on_enter)
        self._lines = Textarea(
            placeholder="Type or paste, then press Send", description="Message", rows=6, layout=wide
        )
        for box in (self._line, self._lines):
            box.observe(self._note_typing, "value")
        self._box = self._line
        several = Checkbox(description="Several lines", indent=False, layout={"width": "auto"})
        several.observe(self._change_box, "value")

        send, self._stop, clear = (
            Button(description=name, layout={"width": "72px"}) for name in ("Send", "Stop", "Clear")
        )
        send.on_click(lambda _: self._send_soon())
        self._stop.on_click(lambda _: self._window.stop())
        clear.on_click(lambda _: self._window.clear())
        self._controls = HBox(
            [self._box, send, self._stop, clear, several], layout={"flex_flow": "row wrap"}
        )

        self._transcript = VBox(layout={"flex": "none"})
        # A reversed column stays scrolled to its end as it grows.
        scrolling = {"flex_flow": "column-reverse", "max_height": "60vh", "overflow": "hidden auto"}
        self.widget = VBox([VBox([self._transcript], layout=scrolling), self._controls])
        self._draw()

    def _change_box(self, several_lines: Any) -> None:
        with self._lock:
            draft = self._box.value
            self._box = self._lines if several_lines.new else self._line
            self._box.value = draft
            self._controls.children = [self._box, *self._controls.children[1:]]

    def _note_typing(self, _change: Any) -> None:
        self._typed_at = time.monotonic()

    def _send_on_enter(self, _box: Any, content: dict[str, Any], _buffers: Any) -> None:
        if content.get("event") == "submit":
            self._send_soon()

    def _send_soon(self) -> None:
        """A timer does the waiting, so that the kernel is free to receive the last letters."""
        if not self._is_taking:
            self._is_taking = True
            threading.Timer(self._typed_at + _LAST_KEYS_S - time.monotonic(), self._send).start()

    def _send(self) -> None:
        with self._lock:
            text = self._box.value
            self._is_taking = False
            if text.strip():
                self._box.value = ""
                self._window.send(text)

    def _draw(self) -> None:
        with self._lock:
            entries, earlier = self._window.entries, self._blocks
            self._blocks = {entry: earlier.get(entry) or _Block() for entry in entries}
            for entry, block in self._blocks.items():
                if block.is_finished:
                    continue
                block.draw(entry)
                if block.is_finished and entry is entries[-1] and not self._box.value:
                    self._box.value = entry.unanswered
            self._transcript.children = [block.widget for block in self._blocks.values()]
            for entry in earlier.keys() - self._blocks.keys():
                earlier[entry].close()
            self._stop.disabled = all(block.is_finished for block in self._blocks.values())
