"""The watch for open ports, on which each lesson's test relies. No port is opened here."""

from types import SimpleNamespace

import psutil

from shardlab_dev import running


def test_only_a_listener_beyond_loopback_counts():
    sockets = [
        ("::", 1, psutil.CONN_LISTEN),
        ("0.0.0.0", 2, psutil.CONN_LISTEN),
        ("127.0.0.1", 3, psutil.CONN_LISTEN),
        ("::1", 4, psutil.CONN_LISTEN),
        ("192.0.2.1", 5, psutil.CONN_ESTABLISHED),
    ]
    connections = [
        SimpleNamespace(laddr=SimpleNamespace(ip=ip, port=port), status=status)
        for ip, port, status in sockets
    ]
    process = SimpleNamespace(name=lambda: "vllm", net_connections=lambda kind: connections)
    assert running._open_ports([process]) == {"vllm on ::, port 1", "vllm on 0.0.0.0, port 2"}
