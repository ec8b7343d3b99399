"""A server's error as plain text, whether it came as JSON, as a web page or as text."""

import json
import re
from html.parser import HTMLParser

_MESSAGE_FIELDS = ("error", "message", "detail", "msg")  # of OpenAI, vLLM and FastAPI
_START_OF_A_PAGE = re.compile(r"\s*<(!doctype|!--|\?xml|html|head|body|title|h1)", re.IGNORECASE)


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self._is_code = False

    def handle_starttag(self, tag: str, _attributes: object) -> None:
        self._is_code = tag in ("script", "style")

    def handle_endtag(self, _tag: str) -> None:
        self._is_code = False

    def handle_data(self, data: str) -> None:
        text = data.strip()
        if text and not self._is_code and [text] != self.texts[-1:]:  # a heading repeats the title
            self.texts.append(text)


def _words(content: object) -> str:
    if isinstance(content, dict):
        for field in _MESSAGE_FIELDS:
            if content.get(field) and not isinstance(content[field], int):
                return _words(content[field])
        return ", ".join(f"{name}: {_words(value)}" for name, value in content.items() if value)
    if isinstance(content, list):
        return "; ".join(map(_words, content))
    if isinstance(content, str) and _START_OF_A_PAGE.match(content):
        page = _Page()
        page.feed(content)
        page.close()
        return " ".join(page.texts)
    return "" if content is None else str(content)


def message_in(body: object) -> str:
    """The message in a reply's body, which is text or parsed JSON. It may quote a key."""
    try:
        content = json.loads(body) if isinstance(body, str) else body
    except ValueError:
        content = body
    return _words(content)


def as_sentence(message: str) -> str:
    """With a full stop, so that our own sentence can follow."""
    return message if message.endswith((".", "!", "?")) else f"{message}."
