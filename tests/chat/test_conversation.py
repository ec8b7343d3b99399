"""Chat, against the stand-in for vLLM and against a server whose reply each test writes."""

import http.server
import json
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

from shardlab import InputError, ShardlabError, chat
from shardlab.endpoint import Endpoint

KEY = "my-own-key-1234"
DONE = "data: [DONE]\n\n"


def event(content):
    return f"data: {json.dumps(content, ensure_ascii=False)}\n\n"


def chunk(text, finish_reason=None):
    return event({"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]})


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": body})
        self.send_response(self.server.status)
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.reply.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A server that records its `requests`, and answers with `status` and `reply`."""
    for name in ("VLLM_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), ScriptedHandler) as scripted:
        scripted.url = f"http://127.0.0.1:{scripted.server_port}"
        scripted.requests = []
        scripted.status = 200
        scripted.reply_headers = {}
        scripted.reply = chunk("Hello", "stop") + DONE
        threading.Thread(target=scripted.serve_forever, args=[0.01], daemon=True).start()
        yield scripted
        scripted.shutdown()


def answer_from(server, **settings):
    conversation = chat.Conversation(server.url, model="m", **settings)
    return "".join(conversation.ask("Hi"))


def test_history_is_sent_and_a_failed_turn_is_not_kept(stand_in_server, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    conversation = chat.Conversation(stand_in_server, system="Hush")
    assert conversation.model == "the/model"
    assert list(conversation.ask("a\u2028b")) == ["2 messages. ", "a\u2028b"]
    for text, cause in {"refuse": "too long for the server", "break off": "broke off"}.items():
        with pytest.raises(ShardlabError, match=cause):
            list(conversation.ask(text))
    assert "".join(conversation.ask("c")) == "4 messages. c"


def test_pieces_come_before_the_answer_is_complete(stand_in_server):
    Path("hold").touch()
    pieces = chat.Conversation(stand_in_server).ask("a")
    assert next(pieces) == "1 messages. "
    Path("hold").unlink()
    assert list(pieces) == ["a"]


def test_only_the_settings_that_were_given_are_sent(server):
    answer_from(server)
    answer_from(server, max_new_tokens=5, temperature=0)
    plain = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    bodies = [request["body"] for request in server.requests]
    assert bodies == [plain, plain | {"max_tokens": 5, "temperature": 0}]


def test_settings_meant_for_openai_or_for_a_proxy_are_not_used(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/wrong")
    monkeypatch.setenv("http_proxy", server.url)  # a proxy would be asked for the whole URL
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    assert answer_from(server) == "Hello"
    (request,) = server.requests
    assert request["path"] == "/v1/chat/completions"
    assert "private" not in str(request["headers"])
    assert "Authorization" not in request["headers"]


def test_openais_key_does_not_reach_another_server_and_a_refusal_says_so(server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    server.status = 401
    with pytest.raises(ShardlabError, match=r"key in VLLM_API_KEY.* OPENAI_API_KEY was not sent"):
        answer_from(server)
    assert "private" not in str(server.requests[0]["headers"])
    monkeypatch.setenv("VLLM_API_KEY", "own")
    with pytest.raises(ShardlabError, match="It got the key in VLLM_API_KEY"):
        answer_from(server)
    assert server.requests[1]["headers"]["Authorization"] == "Bearer own"


def test_vllms_key_is_sent_in_preference_to_openais(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "second")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    answer_from(server)
    monkeypatch.setenv("VLLM_API_KEY", "first")
    answer_from(server)
    sent = [request["headers"]["Authorization"] for request in server.requests]
    assert sent == ["Bearer second", "Bearer first"]


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (307, "moved", "answers HTTP 307"),
        (400, "default chat template is no longer allowed", "m is a base model"),
        (400, "maximum context length is 8", "Shorten the message"),
        (401, "no", "Put its key in VLLM_API_KEY"),
        (404, "no such model", "no such model. Check the address"),
        (429, "too busy", "too busy"),
        (503, "not ready", "not ready"),
    ],
)
def test_a_refusal_is_explained_and_not_retried(server, status, message, expected):
    server.status = status
    server.reply_headers = {"Location": f"{server.url}/elsewhere"}
    server.reply = json.dumps({"error": {"message": message}})
    with pytest.raises(ShardlabError, match=expected) as raised:
        answer_from(server)
    assert isinstance(raised.value, InputError) == (status < 500)
    assert len(server.requests) == 1


NGINX = """<html>
<head><title>{0}</title><style>h1 {{ color: red }}</style><script>go()</script></head>
<body><center><h1>{0}</h1></center><hr><center>nginx &amp; co</center></body>
</html>"""


@pytest.mark.parametrize(
    ("status", "reply", "expected"),
    [
        (502, NGINX.format("Bad Gateway"), "server (HTTP 502: Bad Gateway nginx & co). Check"),
        (413, NGINX.format("Too Large"), "Shorten the message. (HTTP 413: Too Large nginx & co)"),
        (404, NGINX.format("Not Found"), "HTTP 404: Not Found nginx & co. Check the address"),
        (400, '{"detail": "No such role"}', "(HTTP 400: No such role)."),
        (422, '{"detail": [{"msg": "One", "loc": [1]}, {"msg": "Two"}]}', "(HTTP 422: One; Two)."),
        (400, '{"error": {"message": "<image> is not allowed"}}', ": <image> is not allowed)."),
        (500, '{"error": {"message": "", "type": "Crash"}}', "(HTTP 500: type: Crash)."),
        (500, '{"error": true, "message": "No memory"}', "(HTTP 500: No memory)."),
        (200, event({"error": {"message": "No memory", "code": 500}}), "answer: No memory. Its"),
        (200, event({"error": "No memory."}), "answer: No memory. Its"),
    ],
)
def test_an_error_is_shown_as_plain_text(server, status, reply, expected):
    server.status = status
    server.reply = reply
    with pytest.raises(ShardlabError) as raised:
        answer_from(server)
    assert expected in str(raised.value)


def test_a_sign_in_page_in_place_of_an_answer_is_quoted(server):
    server.reply_headers = {"Content-Type": "text/html; charset=utf-8"}
    server.reply = NGINX.format("Sign in")
    with pytest.raises(ShardlabError, match=r"sends a web page.*HTTP 200: Sign in nginx & co"):
        answer_from(server)


def test_a_gateway_without_its_server_is_not_blamed_on_the_models_name(server, monkeypatch):
    monkeypatch.setattr(ScriptedHandler, "do_GET", lambda self: self.send_error(502), raising=False)
    with pytest.raises(ShardlabError, match="HTTP 502: Error response") as raised:
        Endpoint(server.url).model()
    assert not isinstance(raised.value, InputError)


@pytest.mark.parametrize("status", [200, 400, 401, 404])
def test_a_key_that_the_server_quotes_is_not_shown(server, monkeypatch, status):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    error = {"error": {"message": f"{KEY} is wrong"}}
    server.status = status
    server.reply = event(error) if status == 200 else json.dumps(error)
    with pytest.raises(ShardlabError) as raised:
        answer_from(server)
    assert KEY not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", "broke off"),
        (chunk("", "abort") + DONE, "broke off"),
        (event({"error": {"message": "out of memory"}}), "failed during the answer.*out of memory"),
        ("data: {not json\n\n", "No answer from"),
        (event({"choices": [{"text": "not a chat"}]}), "No answer from"),
        (event([1]), "No answer from"),
    ],
)
def test_an_unfinished_answer_is_an_error_and_is_not_kept(server, ending, expected):
    server.reply = chunk("Half") + ending
    conversation = chat.Conversation(server.url, model="m")
    with pytest.raises(ShardlabError, match=expected):
        list(conversation.ask("Hi"))
    assert conversation.history == []


def test_a_connection_that_ends_early_is_an_error(server):
    server.reply = chunk("Half")
    server.reply_headers = {"Content-Length": "1000"}
    with pytest.raises(ShardlabError, match=r"No answer from .* the tunnel still run"):
        answer_from(server)


def test_an_answer_that_reaches_the_limit_is_kept_and_marked(server):
    text = "a\u2028b\u2029c\x85d"
    token_counts = event({"choices": [], "usage": {"total_tokens": 9}})
    server.reply = chunk(text) + chunk(None, "length") + token_counts + DONE
    conversation = chat.Conversation(server.url, model="m")
    assert list(conversation.ask("Hi")) == [text]
    assert conversation.cut_short
    assert conversation.history[-1] == {"role": "assistant", "content": text}


@pytest.mark.parametrize("temperature", ["inf", "-inf", "nan"])
def test_a_temperature_that_is_not_finite_is_refused(server, temperature):
    with pytest.raises(InputError, match=f"such as 0.7, not {temperature}"):
        answer_from(server, temperature=float(temperature))


def test_an_infinite_timeout_works_and_nan_is_refused(server):
    endpoint = Endpoint(server.url)
    with endpoint.client(float("inf")) as client:
        assert client.post("completions", json={}).status_code == 200
    with pytest.raises(InputError, match="more than 0 seconds, not nan"):
        endpoint.client(float("nan"))


def test_openai_is_imported_only_to_chat():
    code = "import sys, shardlab.cli, shardlab.batch, shardlab.chat; print('openai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
