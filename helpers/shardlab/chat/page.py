"""The chat window as a Gradio page. page.js is the part that runs in the browser."""

import copy
import html
import os
import tempfile
from pathlib import Path
from typing import Any

from shardlab.chat.conversation import Conversation
from shardlab.chat.transcript import parts_of
from shardlab.chat.window import Window
from shardlab.endpoint import guard
from shardlab.plumbing.paths import state_folder

_LAYOUT = """
<div class="frame"><div class="transcript" role="log"></div></div>
<p class="offline" role="alert" hidden>This page cannot reach shardlab chat --web.
Check that the command and its tunnel still run.</p>
<textarea aria-label="Message" placeholder="Type, then press Enter"></textarea>
<div class="buttons">
<button class="send">Send</button>
<button class="stop" disabled>Stop</button>
<button class="clear">Clear</button>
</div>
"""
# A reversed column stays scrolled to its end as it grows. With a fixed height, Stop stays in place.
_STYLE = """
.frame { display: flex; flex-direction: column-reverse; height: 60vh; overflow-y: auto; }
article { border-left: 4px solid; padding: 2px 10px; margin: 8px 0; }
summary { cursor: pointer; }
details > div { opacity: 0.75; margin: 0 0 8px 1em; }
.offline { font-weight: bold; }
textarea, button {
    border: 1px solid var(--border-color-primary); border-radius: 6px; padding: 8px;
    color: var(--body-text-color);
}
textarea {
    width: 100%; margin: 8px 0; field-sizing: content; min-height: 3.5em; max-height: 20vh;
    background: var(--input-background-fill);
}
.buttons { display: flex; gap: 8px; }
button { flex: 1; margin: 0; background: var(--button-secondary-background-fill); }
button:disabled { opacity: 0.5; }
"""


def _view(window: Window, finished: set[str]) -> dict[str, Any]:
    """What the browser draws. It already has the entries whose ids are in `finished`."""
    entries = window.entries
    changed = [
        {
            "id": entry.id,
            "is_finished": entry.is_finished,  # first, because the entry may finish meanwhile
            "unanswered": entry.unanswered,
            "parts": parts_of(entry)._asdict(),
        }
        for entry in entries
        if entry.id not in finished
    ]
    return {"ids": [entry.id for entry in entries], "changed": changed}


def _app(conversation: Conversation) -> Any:
    import gradio
    from fastapi import FastAPI

    windows: dict[str, Window] = {}  # one for each browser tab

    def act(request: dict[str, Any]) -> dict[str, Any]:
        if request["tab"] not in windows:
            own = copy.copy(conversation)
            own.history = []
            windows[request["tab"]] = Window(own)
        window = windows[request["tab"]]
        match request["action"]:
            case "send":
                window.send(request["text"])
            case "stop":
                window.stop()
            case "clear":
                window.clear()
        return _view(window, set(request["finished"]))

    with gradio.Blocks(title="Chat", analytics_enabled=False) as page:
        gradio.HTML(f'<h2 style="overflow-wrap:anywhere">{html.escape(conversation.model)}</h2>')
        gradio.HTML(
            html_template=_LAYOUT,
            css_template=_STYLE,
            js_on_load=Path(__file__).with_suffix(".js").read_text(encoding="utf-8"),
            server_functions=[act],
        )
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
