"""How many bytes the weights take, in all and on each GPU."""

import math
from dataclasses import replace
from typing import NamedTuple

from shardlab.memory.weights.formats import HEAD, Format
from shardlab.models.shape import Shape, Tensor
from shardlab.plumbing.units import DTYPE_BYTES

_MXFP4_GROUP = 32  # weights that share a scale of one byte


class ExpertPadding(NamedTuple):
    """The multiples to which an MXFP4 kernel pads each expert's matrices."""

    width: int
    hidden: int
    inputs: int = 1  # of the weights alone, after the two sizes above
    scale_rows: int = 1
    scale_columns: int = 1
    keeps_stored_scales: bool = False  # beside those in the kernel's own order
    has_float32_biases: bool = False


class Ranks(NamedTuple):
    """The GPUs among which one layer is divided."""

    tp: int = 1
    replicas: int = 1  # those that hold one set of experts between them

    @property
    def of_experts(self) -> int:
        return self.tp * self.replicas


_ONE_GPU = Ranks()


class Pass(NamedTuple):
    """One GPU's part in taking a token through the model. FLOPs are in their 16-bit time."""

    read: float  # the bytes of the output head, and of the layers without their routed experts
    expert_bytes: float
    chosen_share: float  # of the routed experts, by one token
    flops: float
    expert_flops: float
    head_flops: float  # a prompt needs them only for its last token


class _Held(NamedTuple):
    tensor: Tensor
    form: Format | None


class _Layer(NamedTuple):
    counted: tuple[_Held, ...]
    stored: tuple[_Held, ...]
    copied_by_vllm: tuple[_Held, ...]


def table_bytes(shape: Shape, number_bytes: int) -> int:
    """The bytes of the embedding table."""
    return shape.vocab_size * shape.hidden_size * number_bytes


def _round_up(number: float, step: int) -> int:
    return math.ceil(number / step) * step


def _padded_bytes(tensor: Tensor, parts: int, padding: ExpertPadding) -> float:
    """One expert's matrix in MXFP4, cut into `parts`. The gate and up are padded as one matrix."""
    if tensor.split == "rows":
        joined = 2
        rows = joined * _round_up(tensor.rows / parts, padding.width)
        columns = _round_up(tensor.columns, padding.hidden)
    else:
        joined = 1
        rows = _round_up(tensor.rows, padding.hidden)
        columns = _round_up(tensor.columns / parts, padding.width)
    groups = columns / _MXFP4_GROUP
    scales: float = _round_up(rows, padding.scale_rows) * _round_up(groups, padding.scale_columns)
    if padding.keeps_stored_scales:
        scales += rows * groups
    return (rows * _round_up(columns, padding.inputs) / 2 + scales) / joined


def _share(shape: Shape, tensor: Tensor, ranks: Ranks) -> float:
    """The part of the tensor that the fullest GPU holds."""
    if tensor.split in ("none", "copied"):
        return 1
    if tensor.expert == "routed" and shape.whole_experts:
        return math.ceil(tensor.copies / ranks.of_experts) / tensor.copies
    if tensor.expert == "routed":
        return 1 / ranks.of_experts
    # Here each GPU takes a part of the tokens through the experts, and needs all of a shared one.
    if tensor.expert == "shared" and shape.whole_experts and ranks.replicas > 1:
        return 1
    return 1 / min(ranks.tp, tensor.most_parts or ranks.tp)


class Weights:
    """A model's weights in one format. The sizes are the files', if the files were read."""

    def __init__(self, shape: Shape, form: Format | None, dtype: str) -> None:
        self.shape = shape
        self.format = form
        self.dtype = dtype  # of the arithmetic, and of all that is not quantized
        self._number_bytes = DTYPE_BYTES[dtype]
        # Most layers are alike, and a search asks for many layouts.
        self._distinct: dict[_Layer, list[int]] = {}
        for index, layer in enumerate(shape.stack):
            held = _Layer(
                counted=self._with_formats(layer.tensors, index),
                stored=self._with_formats(layer.stored, index),
                copied_by_vllm=self._with_formats(layer.copied_by_vllm, index),
            )
            self._distinct.setdefault(held, []).append(index)

    @property
    def precision(self) -> str:
        return self.format.name if self.format else self.dtype

    @property
    def quantized_at_load(self) -> str | None:
        """The format's name, if the engine makes it from an unquantized checkpoint."""
        return self.format.name if self.format and not self.shape.quantization else None

    def with_whole_experts(self, whole: bool) -> "Weights":
        return Weights(replace(self.shape, whole_experts=whole), self.format, self.dtype)

    def _with_formats(self, tensors: tuple[Tensor, ...], index: int) -> tuple[_Held, ...]:
        held = []
        for tensor in tensors:
            form = None
            if self.format and tensor.is_projection and not tensor.stored_bits:
                form = self.format.of_module(f"layers.{index}.{tensor.name}")
            # Without its lists of modules, a format is quick to compare.
            held.append(_Held(tensor, form and Format(form.name, form.bits, form.bytes_per_row)))
        return tuple(held)

    def _bytes(self, held: _Held, ranks: Ranks, padding: ExpertPadding | None = None) -> float:
        tensor, form = held
        share = _share(self.shape, tensor, ranks)
        size = tensor.size * share
        if tensor.stored_bits:
            return size * (tensor.stored_bits / 8)
        if padding and padding.has_float32_biases and tensor.name.endswith("experts.biases"):
            return size * DTYPE_BYTES["float32"]
        if form is None:
            return size * self._number_bytes
        if padding and tensor.expert == "routed":
            parts = 1 if self.shape.whole_experts else ranks.of_experts
            return _padded_bytes(tensor, parts, padding) * tensor.copies * share * parts
        total = size * form.bits / 8
        if tensor.columns > 1:
            total += tensor.rows * tensor.copies * form.bytes_per_row * share
        return total

    def of_layers(
        self, ranks: Ranks = _ONE_GPU, in_vllm: ExpertPadding | None = None
    ) -> list[float]:
        """Each layer's bytes on one GPU. `in_vllm` adds vLLM's padding and its second copies."""
        padding = in_vllm if self.format and self.format.name == "mxfp4" else None
        sizes = [0.0] * self.shape.layers
        for layer, indices in self._distinct.items():
            tensors = layer.stored if layer.stored and not padding else layer.counted
            if in_vllm:
                tensors += layer.copied_by_vllm
            size = sum(self._bytes(held, ranks, padding) for held in tensors)
            for index in indices:
                sizes[index] = size
        return sizes

    @property
    def table(self) -> int:
        return table_bytes(self.shape, self._number_bytes)

    @property
    def head(self) -> float:
        """The bytes of the output head, also where it is the embedding table."""
        form = self.format.of_module(HEAD) if self.format and not self.shape.tied else None
        return table_bytes(self.shape, 1) * form.bits / 8 if form else self.table

    def others(self, tp: int = 1) -> float:
        """The bytes on one GPU of what is neither a layer nor a table, such as a vision tower."""
        parameters = self.shape.other_parameters / tp
        tower = self.shape.tower
        if tower:
            parameters += tower.parameters / tp if tower.is_split else tower.parameters
        return parameters * self._number_bytes

    @property
    def rotary_table(self) -> int:
        return self.shape.rotary_numbers * self._number_bytes

    @property
    def total(self) -> float:
        """The bytes of the whole model on one GPU."""
        head = 0 if self.shape.tied else self.head
        return self.table + head + self.others() + sum(self.of_layers())

    def one_pass(self, ranks: Ranks, at_double_speed: frozenset[str] = frozenset()) -> Pass:
        """`at_double_speed` names the formats in which the GPU multiplies twice as fast."""
        read = self.head / ranks.tp
        expert_bytes = chosen_share = flops = expert_flops = 0.0
        for layer, indices in self._distinct.items():
            for held in layer.stored or layer.counted:
                size = len(indices) * self._bytes(held, ranks)
                if held.tensor.active < held.tensor.copies:
                    expert_bytes += size
                    chosen_share = held.tensor.active / held.tensor.copies
                else:
                    read += size
            for tensor, form in layer.counted:
                # A multiplication and an addition for each weight.
                used = 2 * len(indices) * tensor.rows * tensor.columns * tensor.active
                if form and form.name in at_double_speed:
                    used //= 2
                if tensor.expert == "routed":  # all replicas' tokens come, and go to all GPUs
                    expert_flops += used / ranks.tp
                else:
                    flops += used * _share(self.shape, tensor, Ranks(ranks.tp))
        head_flops = 2 * table_bytes(self.shape, 1) / ranks.tp
        return Pass(read, expert_bytes, chosen_share, flops, expert_flops, head_flops)
