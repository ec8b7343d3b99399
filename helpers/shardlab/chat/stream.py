"""One streamed answer. A thread receives it, so the caller can stop even while the server hangs."""

import asyncio
import queue
import threading
import time
from collections.abc import Generator
from http import HTTPStatus
from typing import Any

import openai

from shardlab.chat.client import openai_client
from shardlab.chat.message import Piece, Silence, encodable
from shardlab.endpoint import Endpoint

_TICK_S = 0.2
CHECK_AFTER_S = 3  # of silence
HEALTH_TIMEOUT_S = 3


class _Receiver:
    def __init__(self, endpoint: Endpoint, request: dict[str, Any]) -> None:
        self._endpoint = endpoint
        self._request = request
        self.inbox: queue.SimpleQueue[Piece | Exception | None] = queue.SimpleQueue()
        self.is_abandoned = threading.Event()
        self.heard_at = time.monotonic()
        self.is_unhealthy = False

    async def _receive(self, client: Any) -> None:
        chunks = await client.chat.completions.create(stream=True, **self._request)
        if "html" in chunks.response.headers.get("content-type", ""):  # such as a sign-in page
            await chunks.response.aread()
            raise openai.APIStatusError("a web page", response=chunks.response, body=None)
        async for chunk in chunks:
            self.heard_at = time.monotonic()
            self.is_unhealthy = False
            if chunk.choices:  # a chunk with only the token counts has none
                choice = chunk.choices[0]
                others = choice.delta.model_extra or {}
                thought = others.get("reasoning") or others.get("reasoning_content") or ""
                text = choice.delta.content or ""
                self.inbox.put(Piece(encodable(text), encodable(thought), choice.finish_reason))

    async def _watch_health(self, client: Any) -> None:
        address = str(self._endpoint.url.join("../health"))
        while True:
            await asyncio.sleep(CHECK_AFTER_S)
            if time.monotonic() - self.heard_at < CHECK_AFTER_S:
                continue
            try:
                await client.get(address, cast_to=str, options={"timeout": HEALTH_TIMEOUT_S})
                self.is_unhealthy = False
            except openai.APIStatusError as error:  # a server may lack that page
                self.is_unhealthy = error.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
            except openai.APIError:
                self.is_unhealthy = True

    async def _run(self) -> None:
        """Cancelling closes the connection, so the server stops generating too."""
        async with openai_client(self._endpoint) as client:
            receiving = asyncio.create_task(self._receive(client))
            watching = asyncio.create_task(self._watch_health(client))
            while not receiving.done() and not self.is_abandoned.is_set():
                await asyncio.wait([receiving], timeout=_TICK_S)
            watching.cancel()
            if not receiving.cancel():
                receiving.result()

    def run(self) -> None:
        try:
            asyncio.run(self._run())
            self.inbox.put(None)
        except Exception as error:
            self.inbox.put(error)


def pieces(endpoint: Endpoint, request: dict[str, Any]) -> Generator[Piece, None, None]:
    """While the server is silent, this yields pieces that say only for how long."""
    receiver = _Receiver(endpoint, request)
    threading.Thread(target=receiver.run, daemon=True).start()
    try:
        while True:
            try:
                received = receiver.inbox.get(timeout=_TICK_S)
            except queue.Empty:
                seconds = time.monotonic() - receiver.heard_at
                received = Piece(silence=Silence(seconds, receiver.is_unhealthy))
            if received is None:
                return
            if isinstance(received, Exception):
                raise received
            yield received
    finally:
        receiver.is_abandoned.set()
