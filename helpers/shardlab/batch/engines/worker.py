"""One replica's process, which reads and writes one JSON value in each line.

Standard input has the replica's settings, and then the requests. Standard output has answers and
objects with `ready` or a `note`, and ends with one that has `done`, `refused` or `fatal`.
"""

import gc
import importlib
import json
import os
import re
import sys
import traceback
from typing import Any

from shardlab import InputError
from shardlab.batch.engines.layout import Replica
from shardlab.batch.request import Request, one_line

# vLLM's engine core is another process. Its errors arrive without their cause, which is in the log.
_ENGINE_CORE_ERROR = re.compile("Engine ?[Cc]ore")

_ENGINES = {
    "transformers": "shardlab.batch.engines.transformers.engine",
    "vllm": "shardlab.batch.engines.vllm",
}


def main() -> None:
    # Keep standard output for the messages, and send what the libraries print to the log.
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(message: object) -> None:
        channel.write(json.dumps(message) + "\n")

    def notify(note: str) -> None:
        send({"note": note})

    def on_ready(facts: dict[str, Any]) -> None:
        send({"ready": facts})

    replica = Replica(**json.loads(sys.stdin.readline()))
    if replica.engine == "transformers":
        # Until the model is loaded, garbage collection would take a fifth of the time.
        gc.disable()
    try:
        engine = importlib.import_module(_ENGINES[replica.engine])
        requests = (Request(*json.loads(line)) for line in sys.stdin)
        for answer in engine.answers(replica, requests, notify, on_ready):
            send(answer)
    except InputError as error:
        send({"refused": str(error)})
        os._exit(1)
    except Exception as error:
        traceback.print_exc()
        if not _ENGINE_CORE_ERROR.search(str(error)):
            cause = one_line(f"{type(error).__name__}: {error}")
            send({"fatal": cause, "is_module_missing": isinstance(error, ModuleNotFoundError)})
        os._exit(1)
    send({"done": True})
    os._exit(0)  # Everything is sent, and an orderly unloading of torch takes seconds.


if __name__ == "__main__":
    main()
