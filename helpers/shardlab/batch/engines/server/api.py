"""Single requests to a server with OpenAI's API, without retries."""

import json
import threading
from http import HTTPStatus
from typing import Any

import httpx

from shardlab.batch.engines.server.labels import vocabulary
from shardlab.batch.engines.server.replies import NOT_KNOWN
from shardlab.models.thinking_marks import Marks

MOST_STOP_TEXTS = 4  # in vLLM's server and in OpenAI's
REFUSED_BODY = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
# For what a request leaves out, a server takes the checkpoint's own values. These switch them off.
_NEUTRAL_SETTINGS = {
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
_BUSY = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


class ErrorReply(Exception):
    def __init__(self, path: str, reply: httpx.Response) -> None:
        self.path = path
        self.reply = reply


class Api:
    """All threads share one. Each must first set `thread.connection` to a Connection of its own."""

    def __init__(self, model: str, has_neutral_defaults: bool) -> None:
        self.thread = threading.local()  # also has the thread's `last_reply`
        self._model = model
        self._defaults = _NEUTRAL_SETTINGS if has_neutral_defaults else {}
        self._opening_marks: dict[str, Marks | None] = {}

    def _send(self, path: str, body: dict[str, Any]) -> httpx.Response:
        reply: httpx.Response = self.thread.connection.post(path, {"model": self._model, **body})
        self.thread.last_reply = reply
        return reply

    def _send_with_defaults(self, path: str, body: dict[str, Any]) -> httpx.Response:
        """A server that refuses one of our defaults has no such setting, and so needs none."""
        defaults = self._defaults
        while True:
            reply = self._send(path, defaults | body)
            if reply.is_success:
                self._defaults = defaults  # only now is it certain that those were the cause
            if reply.status_code not in REFUSED_BODY:
                return reply
            refused = {name for name in defaults if name in reply.text and name not in body}
            if not refused:
                return reply
            defaults = {name: value for name, value in defaults.items() if name not in refused}

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON. Raises ErrorReply for any status but a success."""
        if body.get("top_k") == 0:  # no limit, which more servers know as -1
            body = body | {"top_k": -1}
        send = self._send_with_defaults if path.endswith("completions") else self._send
        reply = send(path, body)
        if not reply.is_success:
            raise ErrorReply(path, reply)
        return reply.json()

    def opened_by(self, variables: dict[str, Any]) -> Marks | None:
        """The marks with which the server's chat template opens the thinking, if it does."""
        key = json.dumps(variables)
        if key not in self._opening_marks:
            try:
                self._opening_marks[key] = vocabulary(self.post).opened_under(variables)
            except (ErrorReply, ValueError, LookupError, TypeError) as error:
                if isinstance(error, ErrorReply) and error.reply.status_code in _BUSY:
                    raise
                self._opening_marks[key] = NOT_KNOWN
        return self._opening_marks[key]
