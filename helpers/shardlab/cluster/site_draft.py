"""A first site file, from what `sinfo` reports."""

import contextlib
import json
import re
from dataclasses import dataclass

from shardlab import InputError, gpu_specs
from shardlab.cluster import slurm
from shardlab.plumbing.suggestions import suggestion

_SINFO_COLUMNS = ("%P", "%G", "%c", "%m", "%l", "%D", "%f")
_GPU_GRES = re.compile(r"(?:^|,)gpu:(?:(?P<kind>[^:,(]+):)?(?P<count>\d+)(?![\w.])")
_MEMORY_SHARE = 0.9  # of a node's memory; the rest is left to its operating system
_HEADER = """\
# A draft from sinfo, which knows nothing of accounts, QoS, billing, modules or scratch folders.
# Check it against your site's guide, and save it as ~/.config/shardlab/sites/NAME.toml.
# For all the keys: shardlab site generic"""
_KEYS_TO_FILL_IN = """\
# account = "my_project"
# scratch = "$SCRATCH"
# login = "login.example.org"
"""


@dataclass(frozen=True, kw_only=True)
class _NodeGroup:
    """Nodes of one partition that have the same hardware: one line of sinfo."""

    partition: str
    gres: str
    gpus: int
    cpus: int
    memory_mb: int
    time_limit: str
    nodes: int
    possible_gpu_names: tuple[str, ...]


def _with_gpus(line: str) -> _NodeGroup | None:
    columns = line.split("|")
    if len(columns) < len(_SINFO_COLUMNS):
        return None
    partition, gres, cpus, memory_mb, time_limit, nodes, features, *_ = columns
    gpus = _GPU_GRES.search(gres)
    if not gpus or int(gpus["count"]) == 0:
        return None
    return _NodeGroup(
        partition=partition.rstrip("*"),
        gres=gres,
        gpus=int(gpus["count"]),
        cpus=int(cpus.rstrip("+")),
        memory_mb=int(memory_mb.rstrip("+")),
        time_limit=time_limit,
        nodes=int(nodes),
        possible_gpu_names=(gpus["kind"] or "", *features.split(",")),
    )


def _gpu_line(group: _NodeGroup) -> str:
    for name in group.possible_gpu_names:
        with contextlib.suppress(InputError):
            return f'gpu = "{gpu_specs.gpu(name).name}"'
    return (
        f'# gpu = "A100-40GB"  # FILL IN: sinfo says {group.gres!r}; '
        "nvidia-smi on a node gives kind and size\n"
        "# gpu_memory = 39.5  # in GiB, if `gpu` names only a similar card"
    )


def _site_file(group: _NodeGroup, partitions: list[str]) -> str:
    memory_gb = _MEMORY_SHARE * group.memory_mb / 1024
    lines = [
        _HEADER,
        f"partition = {json.dumps(group.partition)}  # with GPUs: {', '.join(partitions)}",
        _gpu_line(group),
        f"gpus_per_node = {group.gpus}",
        f"cpus_per_gpu = {max(1, group.cpus // group.gpus)}",
        f"memory_gb_per_gpu = {int(memory_gb / group.gpus)}",
    ]
    if group.time_limit[:1].isdigit():  # and not "infinite"
        lines.append(f'max_time = "{group.time_limit}"')
    return "\n".join([*lines, _KEYS_TO_FILL_IN])


def from_sinfo(answer: str, partition: str | None) -> str:
    """A site file for the nodes with the most GPUs in all, within `partition` if one is named."""
    groups = [group for group in map(_with_gpus, answer.splitlines()) if group]
    partitions = sorted({group.partition for group in groups})
    if not partitions:
        raise InputError("sinfo shows no partition with GPUs. Start from: shardlab site generic")
    if partition:
        if partition not in partitions:
            hint = suggestion(partition, partitions) or f" These have: {', '.join(partitions)}."
            raise InputError(f"No partition {partition!r} has GPUs.{hint}")
        groups = [group for group in groups if group.partition == partition]
    largest = max(groups, key=lambda group: group.nodes * group.gpus)
    return _site_file(largest, partitions)


def draft_site(partition: str | None) -> str:
    """A site file for the cluster that this machine belongs to."""
    query = ["sinfo", "--noheader", "--exact", f"--format={'|'.join(_SINFO_COLUMNS)}"]
    return from_sinfo(slurm.call(query, slurm.environment_here()), partition)
