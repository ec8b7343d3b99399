"""Reading the value of --server, which may name a job."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def address_of(server: str | None) -> Iterator[str]:
    """A URL or a socket as it is. For `job` or a job's number, a socket that leads to that job."""
    if server and server != "job" and not server.isdecimal():
        yield server
        return
    from shardlab import cluster

    job = cluster.find(None if server == "job" else server)
    try:
        yield str(job.connect())
    finally:
        job.disconnect()
