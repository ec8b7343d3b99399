"""Checking this machine before a job is submitted.

The checks change nothing, and never import torch or use a GPU.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from shardlab import InputError
from shardlab.doctor import (
    cache,
    driver,
    gpus,
    hub_access,
    model_files,
    node,
    practice_cluster,
    proxy,
    python_environment,
)
from shardlab.doctor.examination import Examination
from shardlab.doctor.privacy import clean
from shardlab.doctor.report import Check, Report, Result

__all__ = ["Check", "Report", "examine"]

Probe = Callable[[Examination], Iterator[Result]]

_LONGEST_TIMEOUT_S = 3600
_FIX_FOR_A_HANG = (
    "Allow longer with `shardlab doctor --timeout 30`. "
    "If it still hangs, send this report to your site's support."
)


def probes(models: Sequence[str]) -> list[tuple[str, Probe]]:
    """Each probe with the name of its checks, in the order of the report."""
    hub_probes = [
        ("hub", partial(hub_access.access, name=name))
        for name in hub_access.models_to_ask_about(list(models))
    ]
    return [
        ("python", python_environment.path),
        ("packages", python_environment.packages),
        ("driver", driver.driver),
        ("gpus", gpus.holders),
        ("limits", node.limits),
        ("cache", cache.place),
        ("quota", cache.quota),
        ("models", model_files.presence),
        ("token", hub_access.token),
        *hub_probes,
        ("proxy", proxy.proxy),
        ("sockets", node.sockets),
        ("/dev/shm", node.shared_memory),
        ("compiler", python_environment.compiler),
        ("slurm", node.slurm),
        ("practice", practice_cluster.kind),
        ("containers", node.containers),
    ]


class _ProbeThread(threading.Thread):
    """A daemon thread. Python would wait at exit for a pool's thread, even for one that hangs."""

    def __init__(self, name: str, probe: Probe, examination: Examination) -> None:
        super().__init__(name=name, daemon=True)
        self._probe = probe
        self._examination = examination
        self._checks: list[Check] = []

    def run(self) -> None:
        try:
            for result in self._probe(self._examination):
                self._record(result)
        except subprocess.TimeoutExpired as error:
            found = f"{error.cmd[0]} gave no answer in time."
            self._record(Result("unknown", found, _FIX_FOR_A_HANG))
        except Exception as error:
            found = f"The check failed with {type(error).__name__}: {error}"
            self._record(Result("unknown", found, "Correct what the error names, or report it."))

    def _record(self, result: Result) -> None:
        fix = "" if result.status == "ok" else clean(result.fix)
        self._checks.append(Check(self.name, result.status, clean(result.found), fix))

    def checks_at_deadline(self) -> list[Check]:
        self.join(max(0, self._examination.deadline - time.monotonic()))
        if not self.is_alive():
            return self._checks
        found = "No answer in time: a file system or the network may hang."
        return [*self._checks, Check(self.name, "unknown", found, _FIX_FOR_A_HANG)]


def examine(models: str | Iterable[str] = (), timeout_s: float = 5) -> Report:
    """Check this machine for the lessons, and for some models of your own.

    Args:
        models: One model or several, each a Hub id, a built-in name or a folder. With none, the
            check is for the lessons' models.
        timeout_s: Return within this many seconds, 3600 at most. A check that has not finished
            by then gets the status "unknown".
    """
    if isinstance(models, str):
        models = [models]
    names = list(dict.fromkeys(str(model) for model in models))
    return run(probes(names), names, timeout_s)


def run(chosen: Sequence[tuple[str, Probe]], models: Sequence[str], timeout_s: float) -> Report:
    """Run these probes at the same time."""
    if not 0 < timeout_s <= _LONGEST_TIMEOUT_S:
        raise InputError(
            f"The time-out is {timeout_s:g} seconds. "
            f"Give more than 0, and {_LONGEST_TIMEOUT_S} at most."
        )
    examination = Examination(list(models), timeout_s)
    threads = [_ProbeThread(name, probe, examination) for name, probe in chosen]
    for thread in threads:
        thread.start()
    checks = []
    for thread in threads:
        checks += thread.checks_at_deadline()
    return Report(tuple(checks))
