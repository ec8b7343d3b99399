"""The proxy that `shardlab share` runs on the server's node. cluster/reaching.py starts it."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

from shardlab import InputError
from shardlab.endpoint import guard


def _exit_when_input_closes() -> None:
    sys.stdin.read()
    os._exit(0)


def _report(**fields: str | int) -> None:
    print(json.dumps(fields), flush=True)


def main(server_socket: str, port: str, key_file: str) -> int:
    try:
        key = Path(key_file).read_text().strip()
        listener = guard.listen("0.0.0.0", int(port))
    except OSError as error:
        _report(error=f"The server's node cannot read {key_file}: {error.strerror}.")
        return 1
    except InputError as error:
        _report(error=str(error))
        return 1
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    _report(host=socket.gethostname(), port=listener.getsockname()[1])
    guard.serve(guard.forwarding(server_socket), key, listener)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
