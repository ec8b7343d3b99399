"""A site's GPU, and the keys that hold only for that GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from shardlab import InputError, gpu_specs
from shardlab.sites.keys import Site

# A group stays or goes as a whole, since a rate means nothing without its unit.
_KEYS_OF_THE_GPU = (("gpu_memory",), ("same_gpu_partitions",), ("billing_unit", "billing_rate"))
_PARTITION_OPTION = "--partition="


def gpu_of(site: Site) -> gpu_specs.GpuSpec | None:
    """The figures of the site's GPU, or None if the site names none."""
    if not site.gpu:
        if site.gpu_memory is not None:
            raise InputError(
                "--gpu-memory changes the memory of a GPU that we know, and the site names none. "
                "Add --gpu with a similar card, or the key gpu in the site file."
            )
        return None
    try:
        return gpu_specs.named_gpu(site.gpu, site.gpu_memory)
    except InputError as error:
        raise InputError(f"{error} In a site file, the keys are gpu and gpu_memory.") from error


def outdated_keys(site: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """New values for the keys that describe the site's GPU, where `changes` omit them.

    They hold neither for another GPU, nor for a partition that is not known to have the same one.
    """
    gpu = site.get("gpu", "")
    if not gpu:
        return {}
    if "gpu" in changes:
        return {} if _is_same(gpu, changes["gpu"]) else _defaults(changes)
    own, asked = _partitions(site), _partitions(changes)
    if not own or asked <= own:
        return {}
    known = own.union(changes.get("same_gpu_partitions", site.get("same_gpu_partitions", ())))
    if asked <= known:
        return {"same_gpu_partitions": tuple(sorted(known))}
    return {"gpu": ""} | _defaults(changes)


def notes_on_gpu(site: Site, changed: Site) -> Iterator[str]:
    """`changed` is `site` with a command's options."""
    if not (site.gpu and changed.gpu) or _is_same(site.gpu, changed.gpu):
        return
    partitions = _partitions(asdict(changed))
    is_same_request = site.constraint == changed.constraint and site.sbatch == changed.sbatch
    if partitions and partitions == _partitions(asdict(site)) and is_same_request:
        yield (
            f"The job goes to the partition {', '.join(sorted(partitions))}, where the site file "
            f"has the {site.gpu}. To get the {changed.gpu}, give its --partition."
        )


def _partitions(values: Mapping[str, Any]) -> set[str]:
    """Slurm takes several partitions with commas between them, and the last option that it gets."""
    names = values.get("partition", "")
    for option in values.get("sbatch", ()):
        if option.startswith(_PARTITION_OPTION):
            names = option.removeprefix(_PARTITION_OPTION)
    return set(names.split(",")) - {""}


def _defaults(changes: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for keys in _KEYS_OF_THE_GPU:
        if not any(key in changes for key in keys):
            defaults |= {key: getattr(Site(), key) for key in keys}
    return defaults


def _is_same(gpu: str, other: str) -> bool:
    try:
        return gpu == other or gpu_specs.gpu(gpu) == gpu_specs.gpu(other)
    except InputError:  # `gpu_of` reports it, if that name is the one in use
        return False
