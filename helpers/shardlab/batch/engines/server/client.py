"""Sending many requests at once to a server with OpenAI's API, and retrying those that fail."""

import email.utils
import queue
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

import httpx

from shardlab import InputError, ShardlabError
from shardlab.batch.engines.server import replies
from shardlab.batch.engines.server.api import MOST_STOP_TEXTS, REFUSED_BODY, Api, ErrorReply
from shardlab.batch.engines.server.connection import Connection, watch
from shardlab.batch.engines.server.labels import TOKENIZE, ServerLabeller
from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.progress.run_identity import Identity
from shardlab.batch.request import Answer, Request, RowError, failed
from shardlab.endpoint import Endpoint, complaint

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
    may_be_a_restart: bool = False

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


class Server(NamedTuple):
    endpoint: Endpoint
    model: str
    check_model: Callable[[], None]  # raises if it now serves another model under that name


class _Sender:
    """Sends requests by the retry rules in docs/batch.md. All threads share one."""

    def __init__(self, server: Server, options: Options, run: Identity, notify: Notify) -> None:
        self.server = server
        self.endpoint = server.endpoint
        self.model = server.model
        self.options = options
        self.notify = notify
        self.stopped = threading.Event()
        self.failed_rows = 0  # since the last completion
        self.api = Api(server.model, has_neutral_defaults="sampling_defaults" in run)
        self.connections: list[Connection] = []
        self._model_is_checked = False
        self._check_lock = threading.Lock()
        self.labeller = None
        if options.labels:
            is_exact = run.get("label_spellings") != "usual"
            self.labeller = ServerLabeller(self.api.post, options, is_exact)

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

    def _ask(self, request: Request) -> Answer:
        if self.labeller:
            return self.labeller.answer(request)
        if isinstance(request.prompt, str):
            content = self.api.post("completions", {"prompt": request.prompt, **request.options})
        else:
            content = self.api.post(
                "chat/completions", {"messages": request.prompt, **request.options}
            )
        return replies.answer_in(content, request, self.api.opened_by)

    def _check_model(self) -> _Failure | None:
        """At first, and after each failure, since another server may have taken the address."""
        with self._check_lock:
            try:
                if not self._model_is_checked:
                    self.server.check_model()
            except InputError:
                raise
            except ShardlabError as error:
                return _Failure("no answer", str(error), is_unreachable=True)
            self._model_is_checked = True
        return None

    def _attempt(self, request: Request) -> Answer | _Failure:
        result = self._check_model() or self._attempt_row(request)
        if isinstance(result, _Failure) and result.may_be_a_restart:
            self._model_is_checked = False
        return result

    def _attempt_row(self, request: Request) -> Answer | _Failure:
        try:
            answer = self._ask(request)
        except httpx.RequestError as error:
            is_unreachable = isinstance(error, _UNREACHABLE_ERRORS)
            kind = type(error).__name__
            return _Failure(kind, str(error), is_unreachable=is_unreachable, may_be_a_restart=True)
        except ErrorReply as error:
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
            reply = self.api.thread.last_reply
            kind = "a reply that is not a finished completion"
            return _Failure(kind, complaint(reply), _asked_wait_s(reply))
        self.failed_rows = 0
        return answer

    def _handle_error_status(self, request: Request, reply: httpx.Response) -> Answer | _Failure:
        self.endpoint.check(reply)
        status = reply.status_code
        failure = _Failure(
            f"HTTP {status}",
            complaint(reply),
            _asked_wait_s(reply),
            may_be_a_restart=reply.is_server_error,
        )
        if status == HTTPStatus.BAD_REQUEST and "default chat template" in failure.details:
            raise InputError(
                f"{self.model} has no chat template. Add --raw, or serve an instruct model."
            )
        if self.options.thinking and "chat_template_kwargs" in failure.details:
            raise InputError(
                f"{self.endpoint} has no switch for thinking ({failure}). Leave out --thinking."
            )
        stop_texts = len(self.options.sampling().get("stop", ()))
        if status in REFUSED_BODY and stop_texts > MOST_STOP_TEXTS and "stop" in failure.details:
            raise InputError(
                f"{self.endpoint} refuses {stop_texts} --stop texts ({failure}). "
                f"Give {MOST_STOP_TEXTS} at most."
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
            connection = Connection(client, sender.options.timeout)
            sender.api.thread.connection = connection
            sender.connections.append(connection)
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
    server: Server, requests: Iterator[Request], options: Options, run: Identity, notify: Notify
) -> Generator[Answer, None, None]:
    """At most `options.concurrency` requests are unsaved at a time, so a crash repeats no more."""
    sender = _Sender(server, options, run, notify)
    threading.Thread(target=watch, args=[sender.connections, sender.stopped], daemon=True).start()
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
