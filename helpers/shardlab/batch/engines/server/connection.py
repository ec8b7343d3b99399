"""One thread's connection to a server, with a limit on the time of each whole request.

httpx's own timeout starts again with each byte, so a server that sends slowly never reaches it.
"""

import json
import math
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

WATCH_EVERY_S = 0.1


class Connection:
    def __init__(self, client: httpx.Client, timeout_s: float) -> None:
        self._client = client
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._deadline = math.inf
        self._was_cut = False

    def _find_socket(self, event: str, details: dict[str, Any]) -> None:
        """httpx calls this at each stage of a request. Those that connect return the stream."""
        stream = details.get("return_value")
        if stream is not None and hasattr(stream, "get_extra_info"):
            self._socket = stream.get_extra_info("socket")

    def post(self, path: str, body: dict[str, Any]) -> httpx.Response:
        self._was_cut = False
        self._deadline = time.monotonic() + self._timeout_s
        try:
            return self._client.post(
                path,
                content=json.dumps(body),
                headers={"Content-Type": "application/json"},
                extensions={"trace": self._find_socket},
            )
        finally:
            with self._lock:
                self._deadline = math.inf
            if self._was_cut:  # also where the part that has arrived looks like a whole reply
                raise httpx.ReadTimeout(f"no whole reply within --timeout {self._timeout_s:g}")

    def cut_if_late(self) -> None:
        with self._lock:
            if self._socket and time.monotonic() > self._deadline:
                self._was_cut = True
                with suppress(OSError):  # it is closed already
                    self._socket.shutdown(socket.SHUT_RDWR)


def watch(connections: Sequence[Connection], stopped: threading.Event) -> None:
    """For a thread of its own. Others may add to `connections` meanwhile."""
    while not stopped.wait(WATCH_EVERY_S):
        for connection in connections:
            connection.cut_if_late()
