"""The refusal of a model whose cache the planner cannot count."""

from shardlab import InputError


class CacheNotCounted(InputError):
    """The model's family, or the cache of one of its layers, is unknown. Its size may be known."""

    reason: str = ""  # one sentence
    weight_bytes: int | None = None  # as stored, if the safetensors files' headers can be read
    heads: int | None = None


def refusal(reason: str, way_out: str) -> CacheNotCounted:
    error = CacheNotCounted(f"{reason} {way_out}")
    error.reason = reason
    return error
