"""The kinds of thing that a layer keeps for a request."""

import math
from typing import NamedTuple, TypeAlias

_FLOAT32_BYTES = 4
_FP8_BLOCK = 128  # sparse attention keeps FP8 numbers in blocks, with a float32 scale for each


def _packed_bytes(numbers: int) -> int:
    return numbers + _FLOAT32_BYTES * numbers // _FP8_BLOCK


class KeysAndValues(NamedTuple):
    """Ordinary attention. With a `window`, the layer keeps only that many tokens."""

    heads: int
    head_dim: int
    window: int | None = None
    index_dim: int = 0  # a 16-bit key on every GPU, by which a token picks the blocks that it reads

    def token_bytes(self, number_bytes: int, tp: int = 1) -> int:
        heads = max(1, self.heads // tp)  # with fewer KV heads than GPUs, heads are copied
        return 2 * heads * self.head_dim * number_bytes + 2 * self.index_dim

    def tp_problem(self, tp: int) -> str | None:
        if self.heads % tp == 0 or tp % self.heads == 0:
            return None
        return f"{self.heads} KV heads can be neither divided among {tp} GPUs nor copied evenly"


class Latent(NamedTuple):
    """Latent attention (MLA) keeps one short vector for a token, and every GPU has a copy."""

    rank: int
    rotary_dim: int
    sparse: bool = False  # each token reads only the tokens that an index picks
    index_dim: int = 0  # 0 also for a layer that uses the index of an earlier layer

    def token_bytes(self, number_bytes: int, tp: int = 1) -> int:
        return (self.rank + self.rotary_dim) * number_bytes + _packed_bytes(self.index_dim)

    @property
    def packed_token_bytes(self) -> int:
        """In DeepSeek's own FP8 layout, which leaves the rotary part in 16 bits."""
        return _packed_bytes(self.rank) + 2 * self.rotary_dim + _packed_bytes(self.index_dim)

    def tp_problem(self, tp: int) -> str | None:
        return None


class Compressed(NamedTuple):
    """DeepSeek-V4 keeps a window of tokens, and one entry for each `ratio` tokens of the context.

    Every GPU has a copy. The sizes in bytes are those of vLLM's FP8 layout, its only one.
    """

    head_dim: int
    rotary_dim: int
    window: int
    groups: int  # of heads, each with an output matrix of its own
    ratio: int  # 0 for a layer that has only the window
    index_dim: int  # if not 0, a token reads only the entries that an index picks
    picked: int

    @property
    def entry_bytes(self) -> int:
        """The rotary part stays in 16 bits, and the scales take 8 bytes."""
        return self.head_dim + self.rotary_dim + 8

    @property
    def index_bytes(self) -> int:
        return _packed_bytes(self.index_dim)

    @property
    def state_tokens(self) -> int:
        """Those that wait to be compressed. With an index, neighbouring entries overlap."""
        return 2 * self.ratio if self.index_dim else self.ratio

    @property
    def fixed_bytes(self) -> int:
        """The window, and a value and a score in float32 for the waiting tokens."""
        width = 2 * (self.head_dim + self.index_dim) if self.index_dim else self.head_dim
        return self.window * self.entry_bytes + self.state_tokens * 2 * width * _FLOAT32_BYTES

    def token_bytes(self, number_bytes: int, tp: int = 1) -> int:
        if not self.ratio:
            return 0
        if number_bytes == 1:
            return math.ceil((self.entry_bytes + self.index_bytes) / self.ratio)
        return math.ceil((self.head_dim + self.index_dim) * number_bytes / self.ratio)

    def tp_problem(self, tp: int) -> str | None:
        if self.groups % tp == 0:
            return None
        return f"{self.groups} groups of attention heads cannot be divided evenly among {tp} GPUs"


class State(NamedTuple):
    """A recurrent layer (linear attention, or Mamba) keeps the same amount at any length."""

    heads: int
    head_dim: int
    groups: int  # the heads of a group share their queries and keys
    key_dim: int
    conv_tokens: int  # the last few inputs are kept for a convolution
    in_float32: bool
    is_mamba: bool = False

    def state_bytes(self, number_bytes: int, tp: int = 1) -> int:
        values = self.heads // tp * self.head_dim
        queries_and_keys = 2 * max(1, self.groups // tp) * self.key_dim
        for_convolution = self.conv_tokens * (values + queries_and_keys) * number_bytes
        recurrent_bytes = _FLOAT32_BYTES if self.in_float32 else number_bytes
        return for_convolution + values * self.key_dim * recurrent_bytes

    def tp_problem(self, tp: int) -> str | None:
        if self.heads % tp == 0 and (self.groups == 1 or self.groups % tp == 0):
            return None
        return (
            f"{self.heads} recurrent heads in {self.groups} groups "
            f"cannot be divided evenly among {tp} GPUs"
        )


Cache: TypeAlias = KeysAndValues | Latent | Compressed | State
