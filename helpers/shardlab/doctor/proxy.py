"""Whether a proxy would catch the calls to the user's own servers."""

import socket
import urllib.request
from collections.abc import Iterator

from shardlab.doctor.examination import Examination
from shardlab.doctor.report import Result

_LOOPBACK = ("localhost", "127.0.0.1")


def proxy(_: Examination) -> Iterator[Result]:
    proxies = urllib.request.getproxies_environment()
    url = proxies.get("http") or proxies.get("all")
    if not url:
        yield Result("ok", "None that would catch calls to your own servers.")
        return
    # Not urlsplit: a password may hold any character, and the scheme may be left out.
    address = url.split("@")[-1]
    own_hosts = dict.fromkeys([*_LOOPBACK, socket.gethostname()])
    is_bypassed = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    caught = [host for host in own_hosts if not is_bypassed(host, proxies)]
    if not caught:
        yield Result("ok", f"{address}, with this machine in no_proxy.")
        return
    found = f"Calls to your own servers on {', '.join(caught)} would go to the proxy {address}."
    fix = (
        "Run `export no_proxy=localhost,127.0.0.1,$(hostname),$no_proxy` "
        "and `export NO_PROXY=$no_proxy`."
    )
    catches_loopback = any(host in _LOOPBACK for host in caught)
    yield Result("problem" if catches_loopback else "note", found, fix)
