"""Both chat windows in a browser. The stand-in server repeats each message and its markup."""

import contextlib
import os
import re
from pathlib import Path

import httpx
import nbformat
import pytest
from playwright.sync_api import expect

from shardlab import serving

pytestmark = pytest.mark.slow
MARKUP = '<img src="x" onerror="window.ran=1"><b>b</b> **c** ${window.ran=1} {{value}} $x$'


def converse(page, name):
    box = page.get_by_placeholder("Type, then press Enter")
    answers = page.locator(".chat-assistant")
    page.set_default_timeout(180_000)
    Path("hold").touch()
    box.fill(MARKUP)
    box.press("Enter")
    expect(answers).to_have_text(["1 messages. "])
    box.press_sequentially("refuse")  # typing while the answer grows
    Path("hold").unlink()
    expect(answers).to_have_text([f"1 messages. {MARKUP}"])
    assert answers.locator("*").count() == 0
    assert page.evaluate("window.ran") is None

    page.get_by_role("button", name="Send").click()
    expect(page.locator(".chat-error")).to_contain_text("too long")
    expect(box).to_have_value("refuse")
    box.fill("again")
    page.get_by_role("button", name="Send").click()
    expect(answers.last).to_have_text("3 messages. again")

    Path("hold").touch()
    box.fill("unwanted")
    box.press("Enter")
    expect(page.locator(".chat-status")).to_contain_text("Waiting for the server")
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.locator(".chat-status")).to_have_text("Stopped.")
    Path("hold").unlink()
    box.fill("last")
    box.press("Enter")
    expect(answers).to_have_text(
        [f"1 messages. {MARKUP}", "3 messages. again", "5 messages. ", "7 messages. last"]
    )
    folder = os.environ.get("SCREENSHOTS")
    if folder:
        page.screenshot(path=f"{folder}/{name}.png")

    page.get_by_role("button", name="Clear").click()
    expect(answers).to_have_count(0)
    box.fill("anew")
    box.press("Enter")
    expect(answers).to_have_text(["1 messages. anew"])


def test_in_a_notebook(stand_in_server, open_lab, run_all):
    code = f"from shardlab import chat\nchat.widget(chat.Conversation({str(stand_in_server)!r}))"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, "my course/a.ipynb")
    page = open_lab("lab/tree/a.ipynb")
    expect(page.get_by_text("Conversation")).to_be_visible()
    for _ in range(3):  # a widget made while JupyterLab is still connecting is never drawn
        run_all(page)
        with contextlib.suppress(AssertionError):
            expect(page.get_by_label("Message")).to_be_visible(timeout=40_000)
            break
    converse(page, "widget")


def test_on_a_gradio_page(stand_in_server, browser, tmp_path, eventually):
    command = ["shardlab", "chat", "--server", stand_in_server, "--web", "--port=0"]
    env = {"XDG_STATE_HOME": str(tmp_path), "http_proxy": "http://127.0.0.1:1"}
    web = serving.start(command, env, log="web.log")
    try:
        eventually(lambda: serving.log_lines(web.log, "^Open") or not web.running, seconds=120)
        url, key_file = re.findall(r"Open (\S+) .* is in (.*)", web.log.read_text())[0]
        for path in ("", "/config", "/gradio_api/info"):
            assert httpx.get(url + path, trust_env=False, timeout=60).status_code == 401
        password = Path(key_file).read_text().strip()
        page = browser.new_page(http_credentials={"username": "me", "password": password})
        page.goto(url)
        expect(page.get_by_role("heading", name="the/model")).to_be_visible()
        converse(page, "page")
    finally:
        web.stop()
    assert not Path(key_file).exists()
