"""What a checkpoint stores, from the headers of its safetensors files. No weights are read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shardlab import InputError
from shardlab.models import hub_client, quantization
from shardlab.models.kv_caches import KeysAndValues
from shardlab.models.shape import Shape, Tensor

if TYPE_CHECKING:
    from huggingface_hub import SafetensorsFileMetadata

_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)\.(.+)")
_NOT_TEXT = re.compile(r"vision|visual|audio")
# Draft heads for speculative decoding, and buffers that old checkpoints saved.
_NOT_LOADED = re.compile(r"\bmtp(_layers)?\.|\.(attn|attention)\.(masked_)?bias$|inv_freq$")
_ROUTER = re.compile(r"\b(gate|router)\.")
_COPIED_TO_EVERY_GPU = re.compile(
    r"\b(q_a_proj|kv_a_proj\w*|indexer|index_k_proj|fc\d_latent_proj|wq_a|wkv|compressor)\.|^hc_"
)
_ROUTED_EXPERT = re.compile(r"\bexperts\.|moe\.(input|output)_linear")
_BESIDE_A_MATRIX = re.compile(r"scale|zero|g_idx|absmax|quant_(map|state)|shape$")
_TABLE = re.compile(r"(embed_tokens|embeddings|embed_in|embed_out|wte|lm_head)\.weight$")


class Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int

    @property
    def numbers(self) -> int:
        return self.size_bytes // (4 if self.dtype == "F32" else 2)


Headers = Mapping[str, Stored]


def _stored(file: "SafetensorsFileMetadata") -> Headers:
    headers = {}
    for name, info in file.tensors.items():
        start, end = info.data_offsets
        headers[name] = Stored(info.dtype, tuple(info.shape), end - start)
    return headers


def _read(path: Path) -> Headers:
    from huggingface_hub import errors, parse_local_safetensors_file_metadata

    try:
        return _stored(parse_local_safetensors_file_metadata(path))
    # The library lets the last three through for JSON that is no header.
    except (
        errors.SafetensorsParsingError,
        OSError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"{path} is not a safetensors file; it may be a Git LFS pointer. Download it again."
        ) from error


def in_folder(folder: Path) -> Headers:
    """Empty unless every shard is there: a part of the model must not be taken for the whole."""
    files = sorted(folder.glob("model*.safetensors"))
    shards = re.search(r"-of-(\d+)", files[0].name) if files else None
    if shards and len(files) != int(shards[1]):
        return {}
    return {name: stored for file in files for name, stored in _read(file).items()}


def on_hub(hub_id: str, revision: str | None, caches: list[Path]) -> Headers:
    """Read with range requests, or from the cached files where the Hub is out of reach."""
    from huggingface_hub import errors, get_safetensors_metadata

    if not hub_client.reachable():
        return in_folder(hub_client.config_file(hub_id, revision, caches).parent)
    with hub_client.explained(hub_id, revision=revision):
        try:
            files = get_safetensors_metadata(hub_id, revision=revision).files_metadata.values()
        except errors.NotASafetensorsRepoError:
            return {}
    return {name: stored for file in files for name, stored in _stored(file).items()}


class Contents(NamedTuple):
    layers: list[tuple[Tensor, ...]]
    tables: int  # of embeddings, with the output head
    other_parameters: int


def _weights_in(name: str, stored: Stored, shape: Shape) -> int:
    """A quantized matrix has one weight in a byte, or several that are packed into an integer."""
    if _BESIDE_A_MATRIX.search(name) or not shape.quantization:
        return stored.numbers
    if stored.dtype in ("I32", "U8"):
        return 8 * stored.size_bytes // quantization.packed_bits(shape.quantization)
    return stored.size_bytes if stored.dtype.startswith(("F8", "I8")) else stored.numbers


def _layer_tensor(name: str, stored: Stored, shape: Shape, index: int) -> Tensor:
    """How parallelism cuts the tensor is judged from its name."""
    # An unquantized float takes the size of the dtype that it is loaded in, which 0 stands for.
    bits = 0.0
    weights = _weights_in(name, stored, shape)
    if shape.quantization or stored.dtype not in ("F32", "F16", "BF16"):
        bits = 8 * stored.size_bytes / max(1, weights)
    tensor = Tensor(name.removesuffix(".weight"), weights, split="rows", stored_bits=bits)
    if len(stored.shape) < 2 or _ROUTER.search(name):
        return tensor._replace(split="none")
    if _COPIED_TO_EVERY_GPU.search(name):
        return tensor._replace(split="copied")
    if shape.has_experts and _ROUTED_EXPERT.search(name):
        return tensor._replace(expert="routed")
    layer = shape.stack[index]
    if "shared_expert" in name and any(counted.expert == "shared" for counted in layer.tensors):
        return tensor._replace(expert="shared")
    if isinstance(layer.cache, KeysAndValues) and re.search(r"\b([kv]|index_q)_proj\.", name):
        return tensor._replace(most_parts=layer.cache.heads)
    return tensor


def _with_experts_joined(tensors: list[Tensor], experts: int, active: int) -> tuple[Tensor, ...]:
    """Files hold experts one by one, or stacked. Either way, they become copies of one tensor."""
    routed: dict[Tensor, int] = defaultdict(int)
    joined = []
    for tensor in tensors:
        if tensor.expert == "routed":
            name = re.sub(r"experts\.\d+", "experts.0", tensor.name)
            routed[tensor._replace(name=name, rows=0)] += tensor.rows
        else:
            joined.append(tensor)
    for tensor, numbers in routed.items():
        joined.append(tensor._replace(rows=numbers // experts, copies=experts, active=active))
    return tuple(joined)


def contents(headers: Headers, shape: Shape, active_experts: int) -> Contents:
    by_layer: list[list[Tensor]] = [[] for _ in range(shape.layers)]
    tables = 0
    other_parameters = 0
    for name, stored in headers.items():
        if _NOT_LOADED.search(name):
            continue
        is_text = not _NOT_TEXT.search(name)
        layer = _LAYER.search(name)
        if layer and is_text:
            index = int(layer[1])
            if index < shape.layers:  # any further layers serve speculative decoding
                by_layer[index].append(_layer_tensor(layer[2], stored, shape, index))
        elif is_text and _TABLE.search(name):
            tables += 1
        else:
            other_parameters += stored.numbers
    layers = [_with_experts_joined(found, shape.experts, active_experts) for found in by_layer]
    return Contents(layers, tables, other_parameters)
