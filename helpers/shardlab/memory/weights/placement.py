"""Which layers and how many bytes of weights each GPU gets, as each engine decides it."""

from typing import NamedTuple

from shardlab.memory.weights.sizes import ExpertPadding, Ranks, Weights
from shardlab.models.shape import Shape

_EXTRA_MODULES = 1.25  # a GPU may take an equal share, and this many times the largest module
_BITSANDBYTES_SHARE = 0.9  # transformers keeps the rest of a GPU for bitsandbytes' buffers


class Placed(NamedTuple):
    layers: range
    weights: float  # bytes on one GPU


def partition(layers: int, pp: int) -> list[range]:
    """The layers of each of vLLM's pipeline stages.

    Spare layers go one to each stage, counting back from the second-last.
    """
    each, spare = divmod(layers, pp)
    longer_stages = range(pp - 1 - spare, pp - 1)
    stages = []
    start = 0
    for stage in range(pp):
        count = each + 1 if stage in longer_stages else each
        stages.append(range(start, start + count))
        start += count
    return stages


def _tables(weights: Weights, layers: range) -> float:
    """The first stage has the embedding table, and the last has the output head."""
    is_first = layers.start == 0
    is_last = layers.stop == weights.shape.layers
    tables: float = weights.table if is_first else 0
    if is_last and not (is_first and weights.shape.tied):  # a tied head on another stage is a copy
        tables += weights.head
    return tables


def by_vllm(weights: Weights, ranks: Ranks, pp: int, padding: ExpertPadding) -> list[Placed]:
    """What one GPU of each pipeline stage holds."""
    sizes = weights.of_layers(ranks, in_vllm=padding)
    in_every_stage = weights.others(ranks.tp) + weights.rotary_table
    placed = []
    for layers in partition(weights.shape.layers, pp):
        tables = _tables(weights, layers) / ranks.tp
        in_layers = sum(sizes[layers.start : layers.stop])
        placed.append(Placed(layers, in_every_stage + tables + in_layers))
    return placed


def _first_module_left(modules: list[float], start: int, limit: float, first_gpu: bool) -> int:
    """Fill a GPU from module `start` on. Returns the index of the first that does not fit."""
    for index in range(start, len(modules)):
        needed = sum(modules[start : index + 1])
        if first_gpu:  # it keeps enough free to load an offloaded module
            needed += max(modules[index + 1 :], default=0)
        if needed > limit:
            return index
    return len(modules)


def _layers_before(module: int, shape: Shape) -> int:
    """How many of the modules before this index are layers. Module 0 is the embedding table."""
    return min(max(0, module - 1), shape.layers)


def by_device_map(weights: Weights, gpus: int, memory_bytes: float) -> list[Placed]:
    """What each GPU holds with `device_map="auto"`.

    That fills each GPU in turn, to a little over an equal share. The last takes all that remains.
    """
    shape = weights.shape
    head = 0 if shape.tied else weights.head
    modules = [weights.table + weights.others(), *weights.of_layers(), head]
    limit = min(memory_bytes, sum(modules) / gpus + _EXTRA_MODULES * max(modules))
    if weights.format and weights.format.name in ("nf4", "int8"):
        limit *= _BITSANDBYTES_SHARE

    placed = []
    start = 0
    for gpu in range(gpus):
        if gpu == gpus - 1:
            stop = len(modules)
        else:
            stop = _first_module_left(modules, start, limit, first_gpu=gpu == 0)
        layers = range(_layers_before(start, shape), _layers_before(stop, shape))
        placed.append(Placed(layers, sum(modules[start:stop])))
        start = stop
    return placed
