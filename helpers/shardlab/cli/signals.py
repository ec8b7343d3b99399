"""Ending cleanly when a command is told to end."""

import signal
import sys


def exit_on_signals() -> None:
    """Turn a request to end into an exception, so that keys and sockets are removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
