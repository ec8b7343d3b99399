"""Both chat windows in a browser. Whatever the user or the server does, no text may be lost."""

import contextlib
import http.server
import json
import os
import queue
import re
import threading
from pathlib import Path

import httpx
import nbformat
import psutil
import pytest
from playwright.sync_api import expect

from shardlab import hub, serving, settings

pytestmark = pytest.mark.slow
MARKUP = '<img src="x" onerror="window.ran=1"><b>b</b> **c** ${window.ran=1} {{value}} $x$'
PROXY_PAGE = "<html><head><style>h1 {}</style></head><body><h1>Bad Gateway</h1>nginx</body></html>"
DESKTOP = {"width": 1200, "height": 900}
PHONE = {"width": 390, "height": 800}


class Request(http.server.BaseHTTPRequestHandler):
    """A request to the mock server. It stays open, and the test writes the reply step by step."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": "the/model"}]}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.texts = [message["content"] for message in body["messages"]]
        self.has_begun = False
        self.hung_up = threading.Event()
        self.server.requests.put(self)
        with contextlib.suppress(ConnectionError):
            self.rfile.read(1)
        self.hung_up.set()

    def event(self, content):
        if not self.has_begun:
            self.send_response(200)
            self.end_headers()
            self.has_begun = True
        self.wfile.write(f"data: {json.dumps(content)}\n\n".encode())

    def say(self, text, field="content"):
        self.event({"choices": [{"delta": {field: text}}]})

    def keep_talking(self):
        with contextlib.suppress(OSError, ValueError):  # the client has hung up
            while not self.hung_up.wait(0.01):
                self.say("more ")

    def end_with(self, text):
        self.event({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]})
        self.wfile.write(b"data: [DONE]\n\n")

    def refuse(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Request) as mock:
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        mock.requests = queue.SimpleQueue()
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


class User:
    def __init__(self, page, name, server=None):
        page.set_default_timeout(180_000)
        self.page = page
        self.name = name
        self.server = server
        self.box = page.get_by_placeholder("Type, then press Enter")
        self.questions = page.locator(".chat-user")
        self.answers = page.locator(".chat-assistant")
        self.errors = page.locator(".chat-error")
        self.status = page.locator(".chat-status")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def enter(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def next_request(self):
        return self.server.requests.get(timeout=180)

    def ask(self, text):
        self.enter(text)
        expect(self.box).to_have_value("")
        return self.next_request()

    def clear(self):
        self.button("Clear").click()
        expect(self.questions).to_have_count(0)

    def take_screenshots(self, subject):
        folder = os.environ.get("SCREENSHOTS")
        for size in (PHONE, DESKTOP) if folder else ():
            self.page.set_viewport_size(size)
            self.page.wait_for_timeout(1000)
            self.page.screenshot(path=f"{folder}/{self.name}-{subject}-{size['width']}.png")


def markup_stays_text(user):
    request = user.ask(MARKUP)
    request.say(MARKUP, "reasoning")
    request.end_with(MARKUP)
    expect(user.answers).to_have_text([MARKUP])
    expect(user.questions).to_have_text([MARKUP])
    assert user.page.locator('img[src="x"]').count() == 0
    assert user.page.evaluate("window.ran") is None


def an_empty_message_changes_nothing(user):
    user.ask("one").end_with("First")
    expect(user.answers).to_have_text(["First"])
    for nothing in ("", "  "):
        user.enter(nothing)
        user.page.wait_for_timeout(1000)  # nothing should happen, so there is nothing to wait for
        expect(user.answers).to_have_text(["First"])
    user.box.fill("two")
    user.button("Send").click()
    request = user.next_request()
    request.end_with("Second")
    assert request.texts == ["one", "First", "two"]
    expect(user.answers).to_have_text(["First", "Second"])


def clear_during_an_answer_leaves_only_the_draft(user):
    request = user.ask("old")
    threading.Thread(target=request.keep_talking, daemon=True).start()
    expect(user.answers).to_contain_text("more more")
    user.box.fill("new")
    user.clear()
    assert request.hung_up.wait(60)
    expect(user.answers).to_have_count(0)
    user.box.press("Enter")
    request = user.next_request()
    request.end_with("Fresh")
    assert request.texts == ["new"]
    expect(user.answers).to_have_text(["Fresh"])


def an_error_keeps_the_partial_answer_and_the_draft(user):
    request = user.ask("one")
    request.say("Half")
    user.box.press_sequentially("my draft")
    expect(user.answers).to_have_text(["Half"])
    user.page.wait_for_timeout(500)  # for the last letters to reach a notebook's kernel
    request.event({"error": {"message": "Out of memory", "code": 500}})
    expect(user.errors).to_contain_text("The server failed during the answer: Out of memory.")
    expect(user.box).to_have_value("my draft")
    user.take_screenshots("error")
    user.box.press("Enter")
    request = user.next_request()
    request.end_with("Whole")
    assert request.texts == ["my draft"]
    expect(user.answers).to_have_text(["Half", "Whole"])
    expect(user.questions).to_have_text(["one", "my draft"])


def a_refused_question_returns_to_an_empty_box(user):
    user.ask("one").refuse(502, PROXY_PAGE)
    expect(user.errors).to_contain_text("HTTP 502: Bad Gateway nginx")
    expect(user.box).to_have_value("one")
    user.box.press("Enter")
    user.next_request().end_with("First")
    expect(user.answers.last).to_have_text("First")
    expect(user.box).to_have_value("")


def thinking_opens_while_it_grows(user):
    request = user.ask("one")
    thinking = user.page.locator(".chat-thinking")
    request.say("Let", "reasoning")
    user.page.get_by_text("Thinking").hover()
    user.page.mouse.down()  # a click is lost if its target is replaced before the button rises
    request.say(" me", "reasoning")
    user.page.wait_for_timeout(500)
    user.page.mouse.up()
    expect(thinking).to_be_visible()
    request.say(" see.", "reasoning")
    expect(thinking).to_have_text("Let me see.")
    expect(thinking).to_be_visible()
    request.end_with("Yes")
    user.ask("two").end_with("No")
    expect(user.answers).to_have_text(["Yes", "No"])
    expect(thinking).to_be_visible()
    user.take_screenshots("thinking")


def an_earlier_answer_stays_selected(user):
    user.ask("one").end_with("First")
    expect(user.answers).to_have_text(["First"])
    request = user.ask("two")
    user.answers.first.select_text()
    request.end_with("Second")
    expect(user.answers).to_have_text(["First", "Second"])
    assert user.page.evaluate("getSelection().toString()").strip() == "First"


def enter_twice_sends_once(user):
    user.enter("one")
    user.box.press("Enter")
    expect(user.box).to_have_value("")
    request = user.next_request()
    user.box.press_sequentially("not ready")
    request.end_with("First")
    expect(user.answers).to_have_text(["First"])
    user.page.wait_for_timeout(1000)  # nothing should happen
    expect(user.box).to_have_value("not ready")
    assert user.server.requests.empty()


def a_message_during_an_answer_waits_for_its_turn(user):
    request = user.ask("one")
    user.enter("two")
    expect(user.questions).to_have_text(["one", "two"])
    expect(user.box).to_have_value("")
    user.box.fill("my draft")
    request.end_with("First")
    request = user.next_request()
    request.end_with("Second")
    assert request.texts == ["one", "First", "two"]
    expect(user.answers).to_have_text(["First", "Second"])
    expect(user.box).to_have_value("my draft")


def stop_twice_keeps_the_partial_answer(user):
    request = user.ask("one")
    request.say("Half")
    expect(user.status).to_contain_text("Waiting for the server")
    user.button("Stop").dblclick()
    expect(user.status).to_have_text("Stopped.")
    assert request.hung_up.wait(60)
    request = user.ask("two")
    request.end_with("Second")
    assert request.texts == ["one", "Half", "two"]
    expect(user.answers).to_have_text(["Half", "Second"])


def a_long_text_arrives_whole(user):
    text = "Größe 大小 🙂 " * 5000 + "x" * 500
    request = user.ask(text)
    request.end_with("Read")
    assert request.texts == [text]
    expect(user.answers).to_have_text(["Read"])
    expect(user.answers).to_be_in_viewport()
    assert user.questions.bounding_box()["width"] < DESKTOP["width"]
    user.take_screenshots("long")


def a_reload_keeps_the_answer_and_the_draft(user):
    request = user.ask("one")
    request.say("Half")
    user.box.press_sequentially("my draft")
    expect(user.answers).to_have_text(["Half"])
    if user.name == "widget":  # JupyterLab shows only the outputs that were saved
        user.page.get_by_role("menuitem", name="File", exact=True).click()
        with user.page.expect_response(lambda reply: "a.ipynb/checkpoints" in reply.url):
            user.page.locator('.lm-Menu [data-command="docmanager:save"]').click()
    user.page.reload()
    expect(user.answers).to_have_text(["Half"])
    expect(user.box).to_have_value("my draft")
    request.end_with(" and the rest")
    expect(user.answers).to_have_text(["Half and the rest"])


HABITS = (
    markup_stays_text,
    an_empty_message_changes_nothing,
    clear_during_an_answer_leaves_only_the_draft,
    an_error_keeps_the_partial_answer_and_the_draft,
    a_refused_question_returns_to_an_empty_box,
    thinking_opens_while_it_grows,
    an_earlier_answer_stays_selected,
    enter_twice_sends_once,
    a_message_during_an_answer_waits_for_its_turn,
    stop_twice_keeps_the_partial_answer,
    a_long_text_arrives_whole,
    a_reload_keeps_the_answer_and_the_draft,
)


def try_every_habit(user):
    """They share one window, because a window takes much longer to start than they take."""
    for habit in HABITS:
        habit(user)
        user.clear()


def test_in_a_notebook(server, open_lab, run_all):
    code = f"from shardlab import chat\nchat.widget(chat.Conversation({server.url!r}))"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, "my course/a.ipynb")
    page = open_lab("lab/tree/a.ipynb")
    expect(page.get_by_text("Conversation")).to_be_visible()
    for _ in range(3):  # a widget made while JupyterLab is still connecting is never drawn
        run_all(page)
        with contextlib.suppress(AssertionError):
            expect(page.get_by_placeholder("Type, then")).to_be_visible(timeout=40_000)
            break
    page.get_by_role("tab", name="File Browser").click()  # closes it, for a phone's width
    user = User(page, "widget", server)
    try_every_habit(user)

    user.box.fill("Explain:")
    page.get_by_label("Several lines").check()
    lines = page.get_by_placeholder("Type or paste")
    expect(lines).to_have_value("Explain:")
    lines.fill("Explain:\n  x = 1")
    user.take_screenshots("lines")
    user.button("Send").click()
    assert user.next_request().texts == ["Explain:\n  x = 1"]


@pytest.fixture
def open_page(browser, tmp_path, eventually):
    """Gives a function that runs `shardlab chat --web`, and opens its page."""
    with contextlib.ExitStack() as stack:

        def start(address, *flags):
            command = ["shardlab", "chat", "--server", address, "--web", "--port=0", *flags]
            env = {"XDG_STATE_HOME": str(tmp_path), "http_proxy": "http://127.0.0.1:1"}
            web = serving.start(command, env, log=tmp_path / "web.log")
            stack.callback(web.stop)
            eventually(lambda: serving.log_lines(web.log, "^Open") or not web.running, seconds=120)
            url, key_file = re.findall(r"Open (\S+) .* is in (.*)", web.log.read_text())[0]
            credentials = {"username": "me", "password": Path(key_file).read_text().strip()}
            page = browser.new_context(http_credentials=credentials, viewport=DESKTOP).new_page()
            page.goto(url)
            return page, web, Path(key_file)

        yield start


def test_on_a_gradio_page(server, open_page):
    page, web, key_file = open_page(server.url)
    for path in ("", "config", "gradio_api/info"):
        assert httpx.get(page.url + path, trust_env=False, timeout=60).status_code == 401
    expect(page.get_by_role("heading", name="the/model")).to_be_visible()
    user = User(page, "page", server)
    try_every_habit(user)

    user.box.fill("one")
    user.box.press("Shift+Enter")
    user.box.press_sequentially("  two\nthree")  # the next message starts right after Enter
    request = user.next_request()
    request.end_with("First")
    assert request.texts == ["one\n  two"]
    expect(user.answers).to_have_text(["First"])
    expect(user.box).to_have_value("three")

    other = User(page.context.new_page(), "another tab", server)
    other.page.goto(page.url)
    request = other.ask("mine")
    request.end_with("Yours")
    assert request.texts == ["mine"]
    expect(other.answers).to_have_text(["Yours"])

    web.stop()
    assert not key_file.exists()
    user.box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("shardlab chat --web")
    expect(user.box).to_have_value("three")
    expect(user.answers).to_have_text(["First"])


def metric(engine, name):
    transport = httpx.HTTPTransport(uds=str(engine.socket))
    with httpx.Client(transport=transport, trust_env=False, timeout=60) as client:
        text = client.get("http://localhost/metrics").text
    return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)))


@pytest.mark.full
def test_stop_and_a_dead_engine_with_the_real_vllm(vllm_installed, open_page, tmp_path, eventually):
    cpu = settings.cpu_engine(hub.SMALL_MODEL, "bfloat16", cores=2)
    command = ["vllm", "serve", cpu.model, "--uds", serving.new_socket(), *cpu.flags]
    engine = serving.start(command, cpu.env(), log=tmp_path / "vllm.log")
    long_task = "Write a very long story about a lighthouse, in ten chapters."
    ten_words = re.compile(r"(\S+\s+){10}")
    try:
        engine.wait_until_ready()
        page, _, _ = open_page(engine.socket, "--temperature=0")
        user = User(page, "vllm")

        user.enter(long_task)
        expect(user.answers).to_have_text(ten_words)
        start = user.answers.text_content()
        assert metric(engine, "num_requests_running") == 1
        user.button("Stop").click()
        expect(user.status).to_have_text("Stopped.")
        eventually(lambda: metric(engine, "num_requests_running") == 0)
        assert metric(engine, "request_success_total") == 0, "vLLM wrote the answer to its end"
        user.enter("Forget the story. What is the capital of France? Answer in one word.")
        expect(user.answers.nth(1)).to_contain_text("Paris")
        assert user.answers.first.text_content().startswith(start)
        user.clear()

        user.enter(long_task)
        expect(user.answers).to_have_text(ten_words)
        start = user.answers.text_content()
        user.box.fill("Are you there?")
        (core,) = set(re.findall(r"\(EngineCore\S* pid=(\d+)\)", engine.log.read_text()))
        psutil.Process(int(core)).kill()
        expect(user.errors).to_contain_text("The server failed during the answer: EngineCore")
        expect(user.errors).not_to_contain_text("{")
        expect(user.box).to_have_value("Are you there?")

        eventually(lambda: not engine.running, seconds=120)
        user.box.press("Enter")
        expect(user.errors.nth(1)).to_contain_text("Check that the job")
        expect(user.box).to_have_value("Are you there?")
        assert user.answers.first.text_content().startswith(start)
        user.take_screenshots("dead")
    finally:
        engine.stop()
