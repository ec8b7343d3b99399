"""Carry a Unix socket's connections through the input and output of one command, such as `srun`.

All connections share the command, so Slurm sees a single step. Each message is one line, because
srun passes lines on unchanged. It has a connection's number, and then one of these:
`open!` for a new connection, some of its bytes in base64, or nothing once it has closed.

Usage: python -m shardlab.plumbing.relay near SOCKET COMMAND...
where COMMAND ends in: python -m shardlab.plumbing.relay far SOCKET
"""

import base64
import contextlib
import itertools
import queue
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO

HELLO = b"relay ready\n"
_OPEN = b"open!"
_MESSAGE = re.compile(rb"(\d+) ([\w+/=]*|open!)\n")
_CHUNK_BYTES = 720  # 960 bytes in base64; srun splits a line of over 1,024
_MOST_WAITING_CONNECTIONS = 1024


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class _Link:
    """One end of the relay."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._writing = threading.Lock()
        # Each connection has its own queue, so that a slow reader delays no other.
        self._queues: dict[int, queue.SimpleQueue[bytes]] = {}

    def _write(self, number: int, payload: bytes) -> None:
        with self._writing:
            self._outgoing.write(b"%d %s\n" % (number, payload))
            self._outgoing.flush()

    def _send(self, number: int, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._write(number, base64.b64encode(data))

    def _copy_to_connection(self, number: int, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for data in iter(self._queues[number].get, b""):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    def _copy_from_connection(self, number: int, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                data = connection.recv(_CHUNK_BYTES)
                if not data:
                    break
                self._send(number, data)
        self._send(number, b"")

    def _carry(self, number: int, connection: socket.socket) -> None:
        """Copy in both directions until both have ended."""
        to_connection = _in_background(self._copy_to_connection, number, connection)
        self._copy_from_connection(number, connection)
        to_connection.join()
        del self._queues[number]
        connection.close()

    def add(self, number: int, connection: socket.socket, announce: bool = False) -> None:
        """Start to carry the connection's bytes. With `announce`, the other end opens its own."""
        self._queues[number] = queue.SimpleQueue()  # first, as the other end may answer at once
        if announce:
            self._write(number, _OPEN)
        _in_background(self._carry, number, connection)

    def run(self, on_open: Callable[[int], None]) -> None:
        """Handle the other end's messages until that end is gone."""
        for line in self._incoming:
            message = _MESSAGE.fullmatch(line)
            if not message:
                continue
            number = int(message[1])
            payload = message[2]
            if payload == _OPEN:
                on_open(number)
                continue
            waiting = self._queues.get(number)
            if waiting:
                waiting.put(base64.b64decode(payload))


def far(path: str) -> int:
    """On the server's node: connect to the socket at `path` for each connection announced."""
    link = _Link(sys.stdin.buffer, sys.stdout.buffer)

    def connect(number: int) -> None:
        connection = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):  # reading from it then fails, which tells the other end
            connection.connect(path)
        link.add(number, connection)

    print(HELLO.decode(), end="", flush=True)
    link.run(connect)
    return 0


def near(path: str, *command: str) -> int:
    """On the user's node: start the far end with `command`, and accept connections at `path`."""
    carrier = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert carrier.stdin and carrier.stdout
    if HELLO not in carrier.stdout:  # this skips any lines that a site's prologue prints first
        return 1
    link = _Link(carrier.stdout, carrier.stdin)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(_MOST_WAITING_CONNECTIONS)

    def accept() -> None:
        for number in itertools.count():
            connection, _ = listener.accept()
            link.add(number, connection, announce=True)

    _in_background(accept)
    link.run(on_open=lambda _: None)  # the far end opens no connections
    return 0


if __name__ == "__main__":
    if sys.argv[1] == "near":
        sys.exit(near(*sys.argv[2:]))
    sys.exit(far(sys.argv[2]))
