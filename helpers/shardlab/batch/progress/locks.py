"""Keeping two runs from writing one output, also on different nodes."""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import filelock

from shardlab import InputError

LEASE_S = 20
LEASE_WAIT_S = 25  # long enough for the lease of a crashed run to expire
TURN_WAIT_S = 3600
POLL_S = 0.05


def _flock(file: IO[str], wait_s: float) -> None:
    """Lock the file, if its file system can. Raises TimeoutError if another run has the lock."""
    import fcntl  # Windows has none, and `shardlab status` imports this package there too

    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except OSError as error:
            is_taken = error.errno in (errno.EAGAIN, errno.EACCES)
            if not is_taken:  # This file system has no flock.
                return
            if time.monotonic() >= deadline:
                raise TimeoutError from error
        time.sleep(POLL_S)


@contextmanager
def _lock(path: Path, wait_s: float = 0) -> Iterator[None]:
    """Hold a lock. Raises TimeoutError if another run has it.

    flock answers at once, and ends with its holder. But parallel file systems often lack it, or
    honour it only within one node. So there is a lease too: a file that its holder keeps touching,
    and that is free once the touching has stopped.
    """
    with path.open("a") as file:
        _flock(file, wait_s)
        lease = filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_S)
        with lease.acquire(timeout=wait_s + LEASE_WAIT_S):
            yield


@contextmanager
def turn(folder: Path) -> Iterator[None]:
    """The lock for what shards do one at a time: starting, and writing the output."""
    with _lock(folder / "turn.lock", wait_s=TURN_WAIT_S):
        yield


@contextmanager
def shard(folder: Path, name: str) -> Iterator[None]:
    """The lock that allows only one run of a shard, such as 0-of-1."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock(folder / f"{name}.lock"))
        except TimeoutError as error:
            output = str(folder).removesuffix(".progress")
            raise InputError(
                f"Another run is writing {output}. Wait for it, or choose another output."
            ) from error
        yield


def _other_leased_shards(folder: Path, name: str) -> list[str]:
    return [path.stem for path in folder.glob("*-of-*.lease") if path.stem != name]


def _shard_count(name: str) -> str:
    return name.partition("-of-")[2]


def refuse_other_splits(folder: Path, name: str) -> None:
    """Refuse to start beside a run with another number of shards, whose rows would overlap."""
    for other in _other_leased_shards(folder, name):
        if _shard_count(other) != _shard_count(name):
            with shard(folder, other):  # raises if that shard is still running
                pass


def other_shard_has_begun(folder: Path, name: str) -> bool:
    others = _other_leased_shards(folder, name)
    return any((folder / f"{other}.jsonl").exists() for other in others)
