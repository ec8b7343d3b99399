"""What the chat window shows while a server thinks, waits, hangs or fails."""

import http.server
import json
import threading

import pytest

from shardlab import chat
from shardlab.chat import notebook, stream
from shardlab.chat.transcript import parts_of
from shardlab.chat.window import Window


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


def shown_in(window):
    return "".join("".join(parts_of(entry)) for entry in window.entries)


@pytest.fixture
def converse(server, eventually):
    window = Window(server.chat)

    def send(*steps, stop_at=None):
        """All that the window shows, and the unanswered text. `stop_at` is when to press Stop."""
        window.send(json.dumps(steps))
        if stop_at:
            eventually(lambda: stop_at in shown_in(window))
            window.stop()
        eventually(lambda: window.entries[-1].is_finished)
        return shown_in(window), window.entries[-1].unanswered

    return send


def test_stop_keeps_the_history_and_the_partial_answer_and_ends_the_request(server, converse):
    converse({"content": "First"}, "stop")
    shown, unsent = converse({"content": "Half"}, "hang", stop_at=">Half<")
    assert "Stopped." in shown
    assert (unsent, [one["content"] for one in server.chat.history[1::2]]) == (
        "",
        ["First", "Half"],
    )
    assert server.hung_up.wait(30)


@pytest.mark.parametrize("health", ["hang", 503])
def test_a_server_that_fails_its_health_check_is_reported_and_the_question_is_kept(
    server, converse, health
):
    server.health = health
    shown, unsent = converse("hang", stop_at="its health check")
    assert "Stopped." in shown
    assert (unsent, server.chat.history) == ('["hang"]', [])


def test_a_slow_server_without_that_page_is_only_waited_for(server, converse):
    converse("hang", stop_at="Waiting for the server: 2 s")
    assert server.hung_up.wait(30)


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning": "<i>Hm"}, {"content": "\nYes"}],
        [{"reasoning_content": "<i>Hm"}, {"content": "Yes"}],
        [{"content": "<think><i>Hm</th"}, {"content": "ink>\nYes"}],
    ],
)
def test_thinking_is_folded_and_stays_text(server, converse, deltas):
    converse(*deltas, "stop")
    shown, _ = converse({"content": "Later"}, "stop")
    assert 'Thinking (5 characters)<div class="chat-thinking"' in shown
    assert ">&lt;i&gt;Hm</div>" in shown
    assert ">Yes</div>" in shown
    assert set(server.sent[1]) == {"role", "content"}


def test_a_reply_that_is_all_thinking_and_a_bare_500_are_explained(converse):
    assert "while it was thinking" in converse({"reasoning": "Hm"}, "length")[0]
    assert "HTTP 500: it gave no reason" in converse(500)[0]


def test_a_history_with_any_role_is_shown(server):
    server.chat.history += [
        {"role": "system", "content": "Be brief."},
        {"role": "<tool>", "content": "4"},
    ]
    shown = shown_in(Window(server.chat))
    assert "<b>system</b>" in shown
    assert "<b>&lt;tool&gt;</b>" in shown
    assert "<tool>" not in shown


def test_the_window_follows_what_another_cell_does_to_the_history(server, converse):
    converse({"content": "Broken"})
    server.chat.history.append({"role": "user", "content": "From a cell"})
    shown, _ = converse({"content": "Whole"}, "stop")
    assert shown.index(">Broken<") < shown.index(">From a cell<") < shown.index(">Whole<")
    server.chat.history.clear()
    shown, _ = converse({"content": "Anew"}, "stop")
    assert ">Whole<" not in shown
    assert ">Anew<" in shown


def test_clear_drops_the_current_answer_and_the_messages_that_wait(server, eventually):
    window = Window(server.chat)
    window.send(json.dumps([{"content": "Half"}, "hang"]))
    window.send(json.dumps(["hang"]))
    eventually(lambda: ">Half<" in shown_in(window))
    assert "Waiting for the earlier answer" in shown_in(window)
    window.clear()
    question = json.dumps([{"content": "Anew"}, "stop"])
    window.send(question)
    eventually(lambda: window.entries[-1].is_finished)
    assert [one["content"] for one in server.chat.history] == [question, "Anew"]
    assert [entry.message for entry in window.entries] == server.chat.history


def test_half_of_an_emoji_does_not_break_the_chat(server, converse):
    converse({"reasoning": "a\ud83d"}, {"content": "b\ud83d"}, "stop")
    shown, _ = converse({"content": "Later"}, "stop")
    assert all(text in shown for text in (">a?<", ">b?<", ">Later<"))


def test_an_unexpected_error_is_shown_and_the_window_goes_on(server, converse):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server.chat, "turn", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in converse("stop")[0]
    assert ">Whole<" in converse({"content": "Whole"}, "stop")[0]


def html_in(widget):
    children = getattr(widget, "children", None)
    return widget.value if children is None else "".join(map(html_in, children))


def test_the_widget_answers_and_gives_a_refused_message_back(stand_in_server, eventually):
    transcript, controls = chat.widget(chat.Conversation(stand_in_server)).children
    box, send, _stop, clear, _several_lines = controls.children
    box.value = "<b>"
    send.click()
    eventually(lambda: "1 messages. &lt;b&gt;" in html_in(transcript))
    box.value = "refuse"
    send.click()
    eventually(lambda: "too long" in html_in(transcript) and box.value == "refuse")
    clear.click()
    assert (html_in(transcript), box.value) == ("", "refuse")


def test_the_widget_waits_for_letters_that_arrive_after_enter(
    stand_in_server, eventually, monkeypatch
):
    monkeypatch.setattr(notebook, "_LAST_KEYS_S", 2)
    conversation = chat.Conversation(stand_in_server)
    box, send, *_ = chat.widget(conversation).children[1].children
    box.value = "Hel"
    send.click()
    box.value = "Hello"
    assert eventually(lambda: conversation.history)[0]["content"] == "Hello"
