"""A vLLM plug-in that keeps the ranks' meeting point on the first node's own address.

torch listens there on every address of the machine. On the loopback cluster, that would be open to
the network, and two learners with the same --master-port would meet each other's ranks.
Only that cluster's commands put this folder on PYTHONPATH.
"""

import importlib
import socket
from typing import Any


def install() -> None:
    import torch.distributed

    def store(host_name: str, port: int, is_master: bool, **options: Any) -> Any:
        if is_master:
            options["master_listen_fd"] = socket.create_server((host_name, port)).detach()
        return torch.distributed.TCPStore(host_name, port, is_master=is_master, **options)

    # torch.distributed.rendezvous is also the name of a function.
    vars(importlib.import_module("torch.distributed.rendezvous"))["TCPStore"] = store
