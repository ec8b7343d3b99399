"""A vLLM plug-in that keeps the ranks' meeting point, torch's TCPStore, on its node's own address.

vLLM opens one for replicas and for several nodes, and torch then listens on every address of the
machine, without a password. The lessons' engines and the loopback cluster put this folder on
PYTHONPATH. It imports nothing of shardlab, because vLLM may be in another environment.
"""

import functools
import ipaddress
import socket
from typing import Any


def _as_one_number(address: str) -> str:
    """A spelling of the address that nss_wrapper leaves to the C library.

    torch first asks for an address's IPv6 form. The loopback cluster's nss_wrapper refuses that,
    and torch asks for ever.
    """
    return str(int(ipaddress.IPv4Address(address)))


@functools.cache  # vLLM may load its plug-ins several times
def install() -> None:
    from torch.distributed import TCPStore

    original = TCPStore.__init__

    def initialise(
        store: Any,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        *others: Any,
        **options: Any,
    ) -> None:
        address = socket.gethostbyname(host_name)
        if is_master and options.get("master_listen_fd") is None:
            listener = socket.create_server((address, port))
            _, port = listener.getsockname()
            options["master_listen_fd"] = listener.detach()
        original(store, _as_one_number(address), port, world_size, is_master, *others, **options)

    TCPStore.__init__ = initialise
