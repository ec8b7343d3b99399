"""Ending cleanly when a command is told to end."""

import signal
import sys


def exit_on_signals() -> None:
    """Turn a request to end into an exception, so that keys and sockets are removed."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))
