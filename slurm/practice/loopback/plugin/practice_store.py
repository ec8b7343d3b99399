"""A vLLM plug-in that keeps the ranks' meeting point, torch's TCPStore, on its node's own address.

torch listens there on every address of the machine. On the loopback cluster, that would be open to
the network, and two learners with the same --master-port would meet each other's ranks.
Only that cluster's commands put this folder on PYTHONPATH.
"""

import functools
import ipaddress
import socket
from typing import Any


def _as_one_number(address: str) -> str:
    """A spelling of the address that nss_wrapper leaves to the C library.

    torch first asks for an address's IPv6 form. nss_wrapper refuses that, and torch asks for ever.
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
