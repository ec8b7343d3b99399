"""Talking to a running server in a notebook. terminal.py and page.py are the other windows."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shardlab.chat.conversation import Conversation
from shardlab.chat.transcript import during_turn, render

__all__ = ["Conversation", "widget"]

_LAST_KEYS_S = 0.3  # the last typed letters may reach the kernel just after Enter does


def widget(conversation: Conversation) -> Any:
    """A chat window for a notebook. Make the call a cell's last line.

    Args:
        conversation: The chat that the window shows and continues.
    """
    import ipywidgets

    transcript = ipywidgets.HTML(render(conversation.history))
    box = ipywidgets.Text(
        placeholder="Type, then press Enter", description="Message", layout={"flex": "1"}
    )
    send = ipywidgets.Button(description="Send")
    stop = ipywidgets.Button(description="Stop", disabled=True)
    stopped = threading.Event()
    clear = ipywidgets.Button(description="Clear")

    # While the kernel is busy, the browser delays typed letters but not Enter.
    # So a thread does the work, one task at a time, and the kernel stays free.
    worker = ThreadPoolExecutor(max_workers=1)

    def answer() -> None:
        time.sleep(_LAST_KEYS_S)
        text = box.value
        if not text.strip():
            return
        box.value = ""
        stopped.clear()
        stop.disabled = False
        for html, unsent_text in during_turn(conversation, text, stopped.is_set):
            transcript.value = html
            if unsent_text:
                box.value = unsent_text
        stop.disabled = True

    def forget() -> None:
        conversation.history.clear()
        transcript.value = ""

    def answer_on_enter(_box: Any, content: dict[str, Any], _buffers: Any) -> None:
        if content.get("event") == "submit":
            worker.submit(answer)

    box.on_msg(answer_on_enter)
    send.on_click(lambda _: worker.submit(answer))
    stop.on_click(lambda _: stopped.set())
    clear.on_click(lambda _: stopped.set())
    clear.on_click(lambda _: worker.submit(forget))
    return ipywidgets.VBox([transcript, ipywidgets.HBox([box, send, stop, clear])])
