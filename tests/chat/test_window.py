"""What the chat window shows while a server thinks, waits, hangs or fails."""

import http.server
import json
import threading

import pytest

from shardlab import chat
from shardlab.chat import stream


class Handler(http.server.BaseHTTPRequestHandler):
    """The question is a JSON list of steps: a delta, a finish reason, "hang" or a status."""

    def do_GET(self):
        if self.server.health == "hang":
            self.server.end.wait(60)
        else:
            self.send_error(self.server.health)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.sent = body["messages"]
        steps = json.loads(body["messages"][-1]["content"])
        self.send_response(500 if steps == [500] else 200)
        self.end_headers()
        for step in steps:
            if step == "hang":
                self.rfile.read(1)  # until the client closes its end
                self.server.hung_up.set()
            elif step != 500:
                choice = (
                    {"delta": {}, "finish_reason": step}
                    if isinstance(step, str)
                    else {"delta": step}
                )
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(stream, "CHECK_AFTER_S", 0.1)
    monkeypatch.setattr(stream, "HEALTH_TIMEOUT_S", 0.2)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.health = 404
        running.end = threading.Event()
        running.hung_up = threading.Event()
        running.chat = chat.Conversation(f"127.0.0.1:{running.server_port}", model="m")
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.end.set()
        running.shutdown()


def converse(server, *steps, stop_at=None):
    """The last transcript and the unsent text. Stop is pressed once `stop_at` is shown."""
    transcript, controls = chat.widget(server.chat).children
    box, send, stop, _clear = controls.children
    has_ended = threading.Event()

    def on_transcript(change):
        if stop_at and stop_at in change.new:
            stop.click()

    def on_stop_button(change):
        if change.new:
            has_ended.set()

    transcript.observe(on_transcript, "value")
    stop.observe(on_stop_button, "disabled")
    box.value = json.dumps(steps)
    send.click()
    assert has_ended.wait(60)
    return transcript.value, box.value


def test_stop_keeps_the_history_and_the_partial_answer_and_ends_the_request(server):
    converse(server, {"content": "First"}, "stop")
    shown, unsent = converse(server, {"content": "Half"}, "hang", stop_at=">Half<")
    assert "Stopped." in shown
    assert (unsent, [one["content"] for one in server.chat.history[1::2]]) == (
        "",
        ["First", "Half"],
    )
    assert server.hung_up.wait(30)


@pytest.mark.parametrize("health", ["hang", 503])
def test_a_server_that_fails_its_health_check_is_reported_and_the_question_is_kept(server, health):
    server.health = health
    _, unsent = converse(server, "hang", stop_at="its health check")
    assert (unsent, server.chat.history) == ('["hang"]', [])


def test_a_slow_server_without_that_page_is_only_waited_for(server):
    converse(server, "hang", stop_at="Waiting for the server: 2 s")
    assert server.hung_up.wait(30)


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning": "<i>Hm"}, {"content": "\nYes"}],
        [{"reasoning_content": "<i>Hm"}, {"content": "Yes"}],
        [{"content": "<think><i>Hm</th"}, {"content": "ink>\nYes"}],
    ],
)
def test_thinking_is_folded_and_stays_text(server, deltas):
    converse(server, *deltas, "stop")
    shown, _ = converse(server, {"content": "Later"}, "stop")
    assert '<details><summary>Thinking (5 characters)</summary><div class="chat-thinking"' in shown
    assert ">&lt;i&gt;Hm</div></details>" in shown
    assert ">Yes</div>" in shown
    assert set(server.sent[1]) == {"role", "content"}


def test_a_reply_that_is_all_thinking_and_a_bare_500_are_explained(server):
    assert "while it was thinking" in converse(server, {"reasoning": "Hm"}, "length")[0]
    assert "HTTP 500: it gave no reason" in converse(server, 500)[0]


def test_a_history_with_any_role_is_shown(server):
    server.chat.history += [
        {"role": "system", "content": "Be brief."},
        {"role": "<tool>", "content": "4"},
    ]
    shown = chat.widget(server.chat).children[0].value
    assert "<b>system</b>" in shown
    assert "<b>&lt;tool&gt;</b>" in shown
    assert "<tool>" not in shown


def test_the_widget_answers_and_gives_a_refused_message_back(stand_in_server, eventually):
    transcript, controls = chat.widget(chat.Conversation(stand_in_server)).children
    box, send, _stop, clear = controls.children
    box.value = "<b>"
    send.click()
    eventually(lambda: "1 messages. &lt;b&gt;" in transcript.value)
    box.value = "refuse"
    send.click()
    eventually(lambda: "too long" in transcript.value and box.value == "refuse")
    clear.click()
    eventually(lambda: transcript.value == "")
