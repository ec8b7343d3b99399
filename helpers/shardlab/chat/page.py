"""The chat window as a Gradio page."""

import copy
import html
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardlab.chat.conversation import Conversation
from shardlab.chat.transcript import during_turn
from shardlab.endpoint import guard
from shardlab.plumbing.paths import state_folder

_MOST_ANSWERS_AT_ONCE = 8


@dataclass
class _Tab:
    is_stopped: bool = False


def _app(conversation: Conversation) -> Any:
    import gradio
    from fastapi import FastAPI

    def send(text: str, history: list[dict[str, str]], tab: _Tab) -> Iterator[tuple[str, Any]]:
        """Yield new values for the transcript and for the input box."""
        if not text.strip():
            return
        tab_conversation = copy.copy(conversation)
        tab_conversation.history = history  # each browser tab has one, which `ask` extends
        tab.is_stopped = False
        updates = during_turn(tab_conversation, text, lambda: tab.is_stopped)
        yield next(updates)  # this shows the question and empties the box
        for transcript_html, unsent_text in updates:
            # The user may already be typing the next message, so the box is left as it is.
            yield transcript_html, unsent_text or gradio.skip()

    def stop(tab: _Tab) -> None:
        tab.is_stopped = True

    with gradio.Blocks(title="Chat", analytics_enabled=False) as page:
        gradio.HTML(f"<h2>{html.escape(conversation.model)}</h2>")
        transcript = gradio.HTML()
        history = gradio.State([])
        tab = gradio.State(_Tab())
        box = gradio.Textbox(
            label="Message", placeholder="Type, then press Enter", submit_btn="Send", autofocus=True
        )
        sending = box.submit(
            send,
            inputs=[box, history, tab],
            outputs=[transcript, box],
            show_progress="hidden",
            concurrency_limit=_MOST_ANSWERS_AT_ONCE,
        )
        with gradio.Row():
            gradio.Button("Stop", size="sm").click(stop, inputs=[tab], queue=False)
            clear = gradio.Button("Clear", size="sm")
        clear.click(lambda: ("", []), outputs=[transcript, history], cancels=[sending])
    # With the system's fonts, the browser has nothing to download.
    theme = gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    return gradio.mount_gradio_app(
        FastAPI(), page, "/", theme=theme, ssr_mode=False, footer_links=[]
    )


def serve(conversation: Conversation, port: int) -> None:
    """Serve the page until interrupted. It has a password, because others can reach a port."""
    with guard.listen("127.0.0.1", port) as listener, tempfile.TemporaryDirectory() as folder:
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=folder)
        port = listener.getsockname()[1]
        app = _app(conversation)
        key_file = state_folder() / f"page-{port}.key"
        try:
            key = guard.new_key(key_file)
            print(
                f"Open http://127.0.0.1:{port} and sign in under any name. "
                f"The password is in {key_file}",
                flush=True,
            )
            guard.serve(app, key, listener)
        finally:
            key_file.unlink(missing_ok=True)
