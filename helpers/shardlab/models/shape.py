"""A model as the list of tensors that its config implies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from shardlab.models.families import FAMILIES
from shardlab.models.kv_caches import Cache, Compressed, KeysAndValues, Latent, State

_SMALLEST_EXPERT_BLOCK = 32  # vLLM cuts the FP8 blocks of experts finer where it has to

# How tensor parallelism cuts a linear layer's matrix. Anything else is "none", and every GPU
# has all of it, as of a "copied" matrix.
Split: TypeAlias = Literal["rows", "columns", "copied", "none"]


class Tensor(NamedTuple):
    """A matrix or a vector of weights, in one layer."""

    name: str  # as in a checkpoint, whose quantization_config may name it
    rows: int  # outputs
    columns: int = 1  # inputs
    split: Split = "none"
    copies: int = 1  # experts
    active: int = 1  # the experts that one token uses
    stored_bits: float = 0  # for each weight, if a file's header gives that
    most_parts: int = 0  # if not 0, further GPUs hold copies of these parts
    # "routed" is of the experts among which a router chooses, and "shared" of one beside them.
    expert: Literal["routed", "shared"] | None = None

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.copies

    @property
    def is_projection(self) -> bool:
        """Whether it is a linear layer's matrix. Only those are ever quantized."""
        return self.split != "none"


class Layer(NamedTuple):
    """One layer of the language model."""

    tensors: tuple[Tensor, ...]
    cache: Cache | None
    stored: tuple[Tensor, ...] = ()  # what the checkpoint's files hold for it, where that was read
    copied_by_vllm: tuple[Tensor, ...] = ()  # second copies, which are no parameters


class Tower(NamedTuple):
    """An encoder of images, with the projector that leads into the language model."""

    parameters: int
    width: int
    mlp_width: int
    patches_per_token: int
    most_tokens: int  # of one image
    features: int = 1  # the vectors that the language model gets for one token
    is_split: bool = True  # by vLLM's tensor parallelism
    video_tokens: int = 0  # of one video, where that may fill the context


@dataclass(frozen=True)
class Shape:
    """The sizes of a model, from which its memory is calculated. `describe` makes one.

    The fields and properties that are not listed here are the planner's own, and may change.

    Attributes:
        name: The Hub id, or the path as it was given.
        layers: The number of layers of the language model.
        hidden_size: The length of the vector that passes through the layers for one token.
        heads: The attention heads of one layer.
        kv_heads: The heads of one layer that have keys and values of their own.
        head_dim: The length of one head's query, key or value.
        vocab_size: The number of different tokens.
        max_context: The most tokens of prompt and answer together that the config allows.
        dtype: The checkpoint's number type, such as "bfloat16".
        tied: Whether the output head reuses the embedding table.
        parameters: All parameters, with those of a vision tower.
        active_parameters: In a mixture of experts, those that one token passes. Otherwise all.
    """

    name: str
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab_size: int
    max_context: int
    dtype: str
    tied: bool
    family: str = field(repr=False)
    quantization: Mapping[str, Any] = field(repr=False, compare=False)
    stack: tuple[Layer, ...] = field(repr=False, compare=False)  # the layers, first to last
    other_parameters: int = field(repr=False)  # outside the layers, the two tables and the tower
    assumptions: tuple[str, ...] = field(repr=False)
    tower: Tower | None = field(default=None, repr=False)
    experts: int = field(default=0, repr=False)  # the routed experts of one layer
    rotary_numbers: int = field(default=0, repr=False)  # vLLM's table of position encodings
    first_vllm: tuple[int, int] = field(default=(0, 0), repr=False)
    has_own_code: bool = field(default=False, repr=False)  # that loading must run
    whole_experts: bool = field(default=False, repr=False)  # expert parallelism cuts no expert

    @property
    def _tower_parameters(self) -> int:
        return self.tower.parameters if self.tower else 0

    @property
    def parameters(self) -> int:
        """All parameters, with those of a vision tower."""
        table_count = 1 if self.tied else 2
        total = table_count * self.vocab_size * self.hidden_size
        total += self.other_parameters + self._tower_parameters
        for layer in self.stack:
            total += sum(tensor.size for tensor in layer.tensors)
        return total

    @property
    def active_parameters(self) -> int:
        """In a mixture of experts, those that one token of text passes. Otherwise all."""
        if not self.has_experts:
            return self.parameters
        idle = self._tower_parameters
        for layer in self.stack:
            for tensor in layer.tensors:
                idle += tensor.rows * tensor.columns * (tensor.copies - tensor.active)
        return self.parameters - idle

    @property
    def is_of_known_family(self) -> bool:
        """Our tests compare each such family with the model that vLLM builds."""
        return self.family in FAMILIES

    @property
    def has_experts(self) -> bool:
        """Whether it is a mixture of experts."""
        return self.experts > 0

    @cached_property
    def distinct_tensors(self) -> list[Tensor]:
        """Each different tensor of the layers, once."""
        return list(dict.fromkeys(tensor for layer in self.stack for tensor in layer.tensors))

    @cached_property
    def caches(self) -> list[Cache]:
        """Each different cache, once."""
        return list(dict.fromkeys(layer.cache for layer in self.stack if layer.cache))

    @cached_property
    def layer_of_each_cache(self) -> list[Layer]:
        """One layer for each different cache."""
        return list({layer.cache: layer for layer in self.stack}.values())

    @property
    def is_latent(self) -> bool:
        """Whether it has latent attention (MLA)."""
        return any(isinstance(cache, Latent) for cache in self.caches)

    @property
    def is_compressed(self) -> bool:
        """Whether it has DeepSeek-V4's compressed attention."""
        return any(isinstance(cache, Compressed) for cache in self.caches)

    @property
    def is_sparse(self) -> bool:
        """Whether it needs DeepSeek's kernels for attention with an index."""
        if self.is_compressed:
            return True
        return any(isinstance(cache, Latent) and cache.sparse for cache in self.caches)

    @property
    def is_hybrid(self) -> bool:
        """Whether some layers are recurrent."""
        return any(isinstance(cache, State) for cache in self.caches)

    def kv_bytes_per_token(self, bytes_per_number: int = 2) -> int:
        """The KV cache of all layers, for a token that is still inside every sliding window.

        Args:
            bytes_per_number: 2 for a 16-bit cache, 1 for FP8 and 4 for float32.
        """
        total = 0
        for layer in self.stack:
            if isinstance(layer.cache, KeysAndValues | Latent | Compressed):
                total += layer.cache.token_bytes(bytes_per_number)
        return total

    def _quantization_group(self, tensor: Tensor) -> int:
        """How many neighbouring inputs share one scale, and so must stay on one GPU."""
        block = self.quantization.get("weight_block_size")
        if not block:
            return int(self.quantization.get("group_size") or 1)
        if tensor.expert == "routed":
            return _SMALLEST_EXPERT_BLOCK
        return int(block[0])

    def _split_problem(self, tensor: Tensor, parts: int) -> str | None:
        """Why the tensor's columns cannot be cut into so many parts, or None."""
        if tensor.split != "columns" or (tensor.expert == "routed" and self.whole_experts):
            return None
        width = tensor.columns
        if width % parts != 0:
            return f"a matrix {width} wide cannot be cut into {parts} equal parts"
        group = self._quantization_group(tensor)
        if parts > 1 and group > 1 and (width // parts) % group != 0:
            return (
                f"a matrix {width} wide, cut into {parts} parts, "
                f"breaks its quantization groups of {group}"
            )
        return None

    def expert_problem(self, gpus: int) -> str | None:
        """Why vLLM cannot spread a layer's experts over so many GPUs, or None.

        Args:
            gpus: The GPUs of all the replicas that hold one set of experts between them.
        """
        if self.whole_experts and gpus > self.experts:
            return f"{self.experts} experts are too few for {gpus} GPUs"
        routed = [tensor for tensor in self.distinct_tensors if tensor.expert == "routed"]
        problems = (self._split_problem(tensor, gpus) for tensor in routed)
        return next(filter(None, problems), None)

    def tp_problem(self, tp: int) -> str | None:
        """Why vLLM would refuse this tensor-parallel size, or None.

        Args:
            tp: The number of GPUs among which each layer is divided.
        """
        if self.heads % tp != 0:
            return f"{self.heads} attention heads cannot be divided evenly among {tp} GPUs"
        problems = [cache.tp_problem(tp) for cache in self.caches]
        problems += [self._split_problem(tensor, tp) for tensor in self.distinct_tensors]
        problems.append(self.expert_problem(tp))
        return next(filter(None, problems), None)

    def tp_sizes(self, most: int = 8) -> list[int]:
        """The tensor-parallel sizes that this model allows, from the smallest.

        Args:
            most: The largest size to consider.
        """
        largest = min(most, self.heads)
        return [tp for tp in range(1, largest + 1) if not self.tp_problem(tp)]
