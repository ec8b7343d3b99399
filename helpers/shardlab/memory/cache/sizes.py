"""The bytes of cache that one request holds, and that a step reads for it."""

from dataclasses import dataclass

from shardlab.gpu_specs import GpuSpec, generation
from shardlab.models.kv_caches import Cache, Compressed, KeysAndValues, Latent, State
from shardlab.models.shape import Shape
from shardlab.plumbing.units import DTYPE_BYTES

STATE_BLOCKS = 2  # a request's own state, and the one that prefix caching keeps
_SPARSE_TOKENS = 2048  # that the index picks, in every such model so far


def window_of(cache: Cache) -> int | None:
    return cache.window if isinstance(cache, KeysAndValues) else None


def _fixed_bytes(cache: Cache) -> int:
    return cache.fixed_bytes if isinstance(cache, Compressed) else 0


def tokens_read(cache: KeysAndValues | Latent | Compressed, tokens: float) -> float:
    """How many of a request's tokens the next one attends to."""
    if isinstance(cache, Compressed):
        entries = tokens / cache.ratio if cache.ratio else 0
        picked = min(entries, cache.picked) if cache.index_dim else entries
        return min(tokens, cache.window) + picked
    if cache.index_dim or (isinstance(cache, Latent) and cache.sparse):
        return min(tokens, _SPARSE_TOKENS)
    return min(tokens, window_of(cache) or tokens)


@dataclass(frozen=True)
class KvCache:
    """A model's cache in one number type. Each size is for one of `tp` GPUs."""

    shape: Shape
    gpu: GpuSpec
    dtype: str  # "auto" stands for `model_dtype`
    model_dtype: str

    @property
    def number_bytes(self) -> int:
        dtype = self.model_dtype if self.dtype == "auto" else self.dtype
        return DTYPE_BYTES.get(dtype, 1)  # the others are all FP8

    @property
    def is_fp8(self) -> bool:
        return self.number_bytes == 1

    @property
    def is_packed(self) -> bool:
        """Whether the GPU's kernel for sparse attention has its own layout for this FP8 cache."""
        if not (self.is_fp8 and self.shape.is_sparse):
            return False
        return generation(self.gpu) == 9 or generation(self.gpu) >= 12

    def token_bytes(self, cache: KeysAndValues | Latent | Compressed, tp: int) -> int:
        """One token in one layer."""
        if isinstance(cache, Latent) and self.is_packed:
            return cache.packed_token_bytes
        return cache.token_bytes(self.number_bytes, tp)

    def state_bytes(self, state: State, tp: int) -> int:
        """One recurrent layer. An FP8 cache does not shorten it."""
        return state.state_bytes(DTYPE_BYTES[self.model_dtype], tp)

    def bytes_held(
        self, tokens: float, layers: range, tp: int = 1, has_windows: bool = True, states: int = 1
    ) -> float:
        """A request of this length in these layers, with so many `states` in a recurrent one."""
        total = 0.0
        for layer in self.shape.stack[layers.start : layers.stop]:
            if isinstance(layer.cache, State):
                total += states * self.state_bytes(layer.cache, tp)
            elif layer.cache:
                window = window_of(layer.cache) if has_windows else None
                kept = min(tokens, window or tokens)
                total += kept * self.token_bytes(layer.cache, tp) + _fixed_bytes(layer.cache)
        return total

    def bytes_read(self, tokens: float, tp: int) -> float:
        """What a decode step reads for a request of this length, in all layers."""
        total = 0.0
        for layer in self.shape.stack:
            cache = layer.cache
            if isinstance(cache, State):
                total += self.state_bytes(cache, tp)
            elif isinstance(cache, Compressed):
                total += tokens_read(cache, tokens) * cache.entry_bytes
                total += tokens / max(1, cache.ratio) * cache.index_bytes
            elif cache:
                read = tokens_read(cache, tokens)
                total += read * self.token_bytes(cache, tp)
                # An index is read for the other tokens too. That of latent attention is in FP8.
                total += (tokens - read) * cache.index_dim * (1 if isinstance(cache, Latent) else 2)
        return total
