"""The states that a job script reports, each on a log line with STATE and one JSON object."""

import json
from dataclasses import dataclass
from typing import Any

from shardlab.cluster.tunnel import Tunnel

PREFIX = "STATE "


@dataclass(frozen=True)
class Starting:
    model: str
    nodes: str  # their names, with spaces between


@dataclass(frozen=True)
class Ready:
    node: str
    socket: str
    tunnel: Tunnel | None = None  # a job that only serves its own client has none
    ready_s: int | None = None  # from the job's start
    load_s: int | None = None  # of those, for reading the weights
    transport: str = ""  # "local", "tcp", "gloo", "unknown", or NCCL's name for the network
    warning: str = ""


@dataclass(frozen=True)
class Ended:
    """The job script is ending. `cause` is one of its fixed words, such as "time-limit"."""

    cause: str


@dataclass(frozen=True)
class Checked:
    """The script ran in its check-only mode, and found nothing wrong."""

    warning: str = ""


State = Starting | Ready | Ended | Checked


def _tunnel(fields: dict[str, Any], job_id: str) -> Tunnel:
    return Tunnel(
        job_id=job_id,
        node=str(fields["node"]),
        socket=str(fields["socket"]),
        user=str(fields["user"]),
        login=str(fields["login"]),
        ssh_port=int(fields["ssh_port"]),
        node_ssh_port=int(fields["node_ssh_port"]),
        shardlab=(str(fields["shardlab"]),),
    )


def _ready(fields: dict[str, Any], job_id: str) -> Ready:
    return Ready(
        str(fields["node"]),
        str(fields["socket"]),
        _tunnel(fields, job_id) if "login" in fields else None,
        ready_s=fields.get("ready_s"),
        load_s=fields.get("load_s"),
        transport=fields.get("transport", ""),
        warning=fields.get("warning", ""),
    )


def _from_fields(fields: dict[str, Any], job_id: str) -> State | None:
    match fields["state"]:
        case "starting":
            return Starting(str(fields["model"]), str(fields["nodes"]))
        case "ready":
            return _ready(fields, job_id)
        case "failed" | "stopped":
            return Ended(str(fields["cause"]))
        case "checked":
            return Checked(str(fields.get("warning", "")))
    return None


def from_line(line: str, job_id: str = "") -> State | None:
    """The state on this line, or None. A site's set-up may print any text, STATE included."""
    if not line.startswith(PREFIX):
        return None
    try:
        return _from_fields(json.loads(line.removeprefix(PREFIX)), job_id)
    except (ValueError, LookupError, TypeError):
        return None
