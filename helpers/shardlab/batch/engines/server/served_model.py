"""Which model a server really serves under a name, and with which software."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from shardlab import InputError
from shardlab.batch.progress import run_identity
from shardlab.batch.progress.run_identity import Identity
from shardlab.endpoint import Endpoint, safe_to_show
from shardlab.models import revisions

# A job of --site sets these variables to what it knows about its own server.
JOB_GPUS = "SHARDLAB_JOB_GPUS"
JOB_START_S = "SHARDLAB_JOB_START_S"
JOB_PRECISION = "SHARDLAB_JOB_PRECISION"
JOB_FACTS = {
    "revision": "SHARDLAB_JOB_REVISION",
    "number_type": "SHARDLAB_JOB_DTYPE",
    "weight_format": "SHARDLAB_JOB_QUANTIZATION",
}
_VERSION_TIMEOUT_S = 10


def identity(model: str, precision: str) -> Identity:
    """The part that is known without asking the server."""
    known = {"engine": "server", "model": model, "revision": None, "sampling_defaults": "neutral"}
    return known | {"precision": precision} if precision else known


def facts_of_root(root: str) -> Identity:
    """`root` is what the server was started with. Offline, vLLM makes a Hub id a cache's folder."""
    snapshot = revisions.snapshot_of(root)
    if snapshot:
        hub_id, commit = snapshot
        return {"model_name": hub_id, "root": hub_id, "revision": commit}
    facts = {"model_name": root, "root": root}
    with suppress(OSError, ValueError):  # The folder may be one that only the server can see.
        folder = Path(root)
        if folder.is_absolute() and (folder / "config.json").is_file():
            facts["weights"] = run_identity.model_digest(folder)
    return facts


def _of_entry(entries: dict[str, dict[str, Any]], model: str) -> Identity:
    entry = entries.get(model, {})
    if not isinstance(entry.get("root"), str):
        return {}
    base = entries.get(str(entry.get("parent")), {}).get("root")
    if not isinstance(base, str):
        return facts_of_root(entry["root"])
    of_base = facts_of_root(base)
    both = f"the adapter {entry['root']} on {of_base['root']}"
    return {"model_name": both, "root": both, "revision": of_base.get("revision")}


def _software(endpoint: Endpoint, owner: object) -> list[str]:
    with (
        suppress(httpx.RequestError, ValueError, LookupError, TypeError),
        endpoint.client(_VERSION_TIMEOUT_S) as client,
    ):
        version = client.get("../version").json()["version"]
        name = "vLLM" if owner in (None, "vllm") else owner
        return [safe_to_show(f"{name} {version}")]
    return []


def facts(endpoint: Endpoint, model: str, must_list: bool = False) -> Identity:
    """Only what is known. Raises ShardlabError if the server does not answer."""
    try:
        entries = {entry["id"]: entry for entry in endpoint.listing()}
    except InputError:  # A server need not list its models. A refusal comes again with a row.
        if must_list:
            raise
        entries = {}
    of_job = {name: os.environ.get(variable) for name, variable in JOB_FACTS.items()}
    of_server = _of_entry(entries, model)
    of_server["software"] = _software(endpoint, entries.get(model, {}).get("owned_by"))
    return {name: value for name, value in [*of_job.items(), *of_server.items()] if value}
