"""The engine that sends the requests to a running server with OpenAI's API."""

import email.utils
import json
import queue
import random
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx

from shardlab._basics.errors import InputError, ShardlabError
from shardlab._knowledge import thinking
from shardlab._tools.serving.endpoint import Endpoint, complaint

from . import _thinking
from ._options import Options
from ._request import CUT_SHORT, Answer, Notify, Request, RowError, answered, failed
from ._server_labels import TOKENIZE, ServerLabeller

# The wait between attempts doubles from the first to the longest backoff, and has a random part.
FIRST_WAIT_S = 0.5
MAX_BACKOFF_S = 30
MAX_DOUBLINGS = 8
MAX_JITTER = 1.5
MAX_WAIT_S = 300  # also when the server asks for a longer one
NOTED_WAIT_S = 10  # The user is told of a wait that is at least this long.
MAX_FAILED_ROWS = 20  # one after another; after that, the fault is taken to be the server's

_RETRIED_CLIENT_ERRORS = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_EARLY,
    HTTPStatus.TOO_MANY_REQUESTS,
)
_NO_SUCH_PATH = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
_UNREACHABLE_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


@dataclass(frozen=True)
class _Failure:
    """A failed attempt that may succeed when it is repeated."""

    kind: str
    details: str
    asked_wait_s: float = 0
    is_unreachable: bool = False

    def __str__(self) -> str:
        return f"{self.kind}: {self.details}"


def _asked_wait_s(reply: httpx.Response) -> float:
    """The wait in the Retry-After header, which holds either seconds or a date."""
    text = reply.headers.get("Retry-After", "")
    try:
        if text.replace(".", "", 1).isdigit():
            return float(text)
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return 0


class _ErrorReply(Exception):
    def __init__(self, path: str, reply: httpx.Response) -> None:
        self.path = path
        self.reply = reply


def _with_thinking_apart(answer: Answer, request: Request) -> Answer:
    """For a server that has no reasoning parser, and so leaves the marks in the text."""
    text = answer["response"]
    marks = thinking.started_in(text)
    if marks is None and not isinstance(request.prompt, str):
        # The chat template may have written the start mark.
        marks = thinking.ended_in(text)
        if marks and marks.start in text:
            return answer  # the text is about the marks
        is_told_to_think = request.options.get("chat_template_kwargs", {}).get("enable_thinking")
        if marks is None and is_told_to_think and answer["finish_reason"] == CUT_SHORT:
            return _thinking.with_reasoning(answer, text, None)
    if marks is None:
        return answer
    return _thinking.with_reasoning(answer, *thinking.parts_of(text, marks))


def _read_answer(request: Request, content: Any) -> Answer:
    choice = content["choices"][0]
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    text = message.get("content")
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    reason = choice.get("finish_reason")
    if reason in ("abort", "error"):
        raise ValueError("The server did not finish the answer.")
    usage = content.get("usage") or {}
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    answer = answered(request.row, text or "", reason, *tokens)
    if reasoning or (text is None and reason == CUT_SHORT):
        return _thinking.with_reasoning(answer, reasoning or "", text)
    if not isinstance(text, str):
        cause = f"The reply has no text (finish reason {reason}): {json.dumps(choice)}"
        return failed(request.row, cause)
    return _with_thinking_apart(answer, request)


class _Sender:
    """Sends requests by the retry rules in docs/batch.md. All threads share one."""

    def __init__(self, endpoint: Endpoint, model: str, options: Options, notify: Notify) -> None:
        self.endpoint = endpoint
        self.model = model
        self.options = options
        self.notify = notify
        self.stopped = threading.Event()
        self.failed_rows = 0  # since the last completion
        self.thread = threading.local()  # each thread's `client` and its `last_reply`
        self.labeller = ServerLabeller(self._post, options) if options.labels else None

    def send(self, request: Request) -> Answer:
        """Return the row's answer or error. Raise for a fault that every row would meet."""
        result = self._attempt(request)
        for retry in range(self.options.retries):
            if not isinstance(result, _Failure):
                break
            self._wait(retry, result)
            if self.stopped.is_set():
                break
            result = self._attempt(request)
        if not isinstance(result, _Failure):
            return result

        if not request.failed_before:  # a row that fails again says nothing about the server
            self.failed_rows += 1
        if result.is_unreachable or self.failed_rows >= MAX_FAILED_ROWS:
            raise ShardlabError(
                f"The server at {self.endpoint} keeps failing ({result}). Check it and its log. "
                "The same command then continues."
            )
        return failed(request.row, f"{result} (tried {self.options.retries + 1} times)")

    def _wait(self, retry: int, failure: _Failure) -> None:
        self.notify(f"Retrying after {failure.kind}. If that goes on, lower --concurrency.")
        if failure.asked_wait_s >= NOTED_WAIT_S:
            rounded_s = min(MAX_WAIT_S, round(failure.asked_wait_s, -1))
            self.notify(f"The server asks us to wait, for about {rounded_s:.0f} s.")
        backoff_s = min(MAX_BACKOFF_S, FIRST_WAIT_S * 2 ** min(retry, MAX_DOUBLINGS))
        backoff_s *= random.uniform(1, MAX_JITTER)
        wait_s = max(failure.asked_wait_s, backoff_s)
        self.stopped.wait(min(MAX_WAIT_S, wait_s))

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        reply = self.thread.client.post(
            path,
            content=json.dumps({"model": self.model, **body}),
            headers={"Content-Type": "application/json"},
        )
        self.thread.last_reply = reply
        if not reply.is_success:
            raise _ErrorReply(path, reply)
        return reply.json()

    def _ask(self, request: Request) -> Answer:
        if self.labeller:
            return self.labeller.answer(request)
        if isinstance(request.prompt, str):
            content = self._post("completions", {"prompt": request.prompt, **request.options})
        else:
            content = self._post(
                "chat/completions", {"messages": request.prompt, **request.options}
            )
        return _read_answer(request, content)

    def _attempt(self, request: Request) -> Answer | _Failure:
        try:
            answer = self._ask(request)
        except httpx.RequestError as error:
            is_unreachable = isinstance(error, _UNREACHABLE_ERRORS)
            return _Failure(type(error).__name__, str(error), is_unreachable=is_unreachable)
        except _ErrorReply as error:
            if error.path == TOKENIZE and error.reply.status_code in _NO_SUCH_PATH:
                raise InputError(
                    f"{self.endpoint} has no /tokenize for {self.model}, which --choices needs for "
                    "the labels' probabilities. Use a vLLM server directly, or leave out --choices."
                ) from error
            return self._handle_error_status(request, error.reply)
        except RowError as error:
            return failed(request.row, error)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            reply = self.thread.last_reply
            kind = "a reply that is not a finished completion"
            return _Failure(kind, complaint(reply), _asked_wait_s(reply))
        self.failed_rows = 0
        return answer

    def _handle_error_status(self, request: Request, reply: httpx.Response) -> Answer | _Failure:
        self.endpoint.check(reply)
        status = reply.status_code
        failure = _Failure(f"HTTP {status}", complaint(reply), _asked_wait_s(reply))
        if status == HTTPStatus.BAD_REQUEST and "default chat template" in failure.details:
            raise InputError(
                f"{self.model} has no chat template. Add --raw, or serve an instruct model."
            )
        if self.options.thinking and "chat_template_kwargs" in failure.details:
            raise InputError(
                f"{self.endpoint} has no switch for thinking ({failure}). Leave out --thinking."
            )
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _RETRIED_CLIENT_ERRORS:
            return failure
        return failed(request.row, failure)


_RequestQueue = queue.SimpleQueue[Request | None]  # None ends a thread
_ResultQueue = queue.SimpleQueue[Answer | Exception]


def _work(sender: _Sender, waiting: _RequestQueue, results: _ResultQueue) -> None:
    try:
        # Each thread has its own client, because a shared pool gets slower as it grows.
        with sender.endpoint.client(sender.options.timeout) as client:
            sender.thread.client = client
            for request in iter(waiting.get, None):
                if sender.stopped.is_set():
                    return
                results.put(sender.send(request))
    except Exception as error:
        results.put(error)


def _next_answer(results: _ResultQueue) -> Answer:
    result = results.get()
    if isinstance(result, Exception):
        raise result
    return result


def answers(
    endpoint: Endpoint, model: str, requests: Iterator[Request], options: Options, notify: Notify
) -> Generator[Answer, None, None]:
    """At most `options.concurrency` requests are unsaved at a time, so a crash repeats no more."""
    sender = _Sender(endpoint, model, options, notify)
    waiting = _RequestQueue()
    results = _ResultQueue()
    threads = 0
    try:
        for request in requests:
            if threads < options.concurrency:
                threading.Thread(target=_work, args=[sender, waiting, results], daemon=True).start()
                threads += 1
            else:
                yield _next_answer(results)
            waiting.put(request)
        for _ in range(threads):
            yield _next_answer(results)
    finally:
        sender.stopped.set()
        for _ in range(threads):
            waiting.put(None)
