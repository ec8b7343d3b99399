"""The KV cache of a group of rows, and the attention function with which decode.py uses it."""

from typing import Any

import torch
from transformers import AttentionInterface

from shardlab.batch.engines.transformers.sampling import Row

ATTENTION = "shardlab"  # the `attn_implementation` to load a model with

# Families with plain or sliding-window attention, and no other layer that looks across tokens.
# Each is tested against `generate`.
SUITED = {
    "gemma",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
}
_UNSUITED_SETTINGS = ("attn_logit_softcapping", "use_bidirectional_attention")
_UNSUITED_ROPE_TYPES = ("longrope", "dynamic")  # These change with the longest row of a pass.


def suits(config: Any) -> bool:
    """Whether a model with this config can use this attention function."""
    if config.model_type not in SUITED:
        return False
    if any(getattr(config, name, None) for name in _UNSUITED_SETTINGS):
        return False
    rope_parameters = str(getattr(config, "rope_parameters", ""))
    return not any(rope_type in rope_parameters for rope_type in _UNSUITED_ROPE_TYPES)


class Group:
    """Rows of similar length, and their KV cache.

    Slot n of a row holds its token n. So the padding is on the right, and new tokens overwrite it.
    """

    def __init__(self, rows: list[Row], slots: int) -> None:
        self.rows = rows
        self.slots = slots  # for each row
        self.allocated_rows = len(rows)  # includes finished rows whose memory is not yet freed
        # For each layer: 2 (keys and values) x rows x KV heads x slots x head_dim
        self.cache: dict[int, torch.Tensor] = {}

    def set_positions(self, positions: torch.Tensor) -> None:
        """Set the positions (rows x tokens) that the next forward pass computes."""
        self.positions = positions
        self._used_slots = int(positions.max()) + 1
        self._indexes_and_masks: dict[object, tuple[torch.Tensor, torch.Tensor]] = {}

    def start_from(self, prefix: "Group") -> None:
        """Give each row a copy of the cache of `prefix`, which has a single row."""
        for layer, prefix_cache in prefix.cache.items():
            self.cache[layer] = self._empty_cache(like=prefix_cache)
            self.cache[layer][:, :, :, : prefix.slots] = prefix_cache

    def _empty_cache(self, like: torch.Tensor) -> torch.Tensor:
        _, _, kv_heads, _, head_dim = like.shape
        return like.new_zeros(2, len(self.rows), kv_heads, self.slots, head_dim)

    def _index_and_mask(
        self, new_kv: torch.Tensor, queries_per_kv_head: int, window: int | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The slots for the new keys and values, and the slots that each query may see.

        Both are the same for all layers with one device and window, so they are made only once.
        """
        key = (new_kv.device, window)
        if key not in self._indexes_and_masks:
            positions = self.positions.to(new_kv.device)
            index = positions[None, :, None, :, None].expand(new_kv.shape)
            query_positions = positions.repeat(1, queries_per_kv_head)[:, None, :, None]
            distance = query_positions - torch.arange(self._used_slots, device=new_kv.device)
            max_distance = window or self._used_slots
            mask = (distance >= 0) & (distance < max_distance)
            self._indexes_and_masks[key] = (index, mask)
        return self._indexes_and_masks[key]

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        new_kv: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> Any:
        """Write the new keys and values into the cache, and return the attention's output."""
        _, rows, kv_heads, _, head_dim = new_kv.shape
        index, mask = self._index_and_mask(new_kv, query.shape[1] // kv_heads, window)
        if layer not in self.cache:
            self.cache[layer] = self._empty_cache(like=new_kv)
        cache = self.cache[layer]
        cache.scatter_(3, index, new_kv)
        keys, values = cache[:, :, :, : self._used_slots]
        # The query heads that share a KV head are treated as more tokens of a single head.
        folded_query = query.reshape(rows, kv_heads, -1, head_dim)
        output = torch.nn.functional.scaled_dot_product_attention(
            folded_query, keys, values, mask, scale=scale
        )
        return output.reshape(query.shape)

    def drop_finished(self) -> None:
        """Move the last running rows into the places of finished ones, so that little is copied.

        The memory is freed once half of the rows are gone.
        """
        running = [index for index, row in enumerate(self.rows) if not row.finish_reason]
        remaining = len(running)
        if remaining == len(self.rows):
            return
        targets = [index for index in range(remaining) if self.rows[index].finish_reason]
        sources = [index for index in running if index >= remaining]
        for target, source in zip(targets, sources, strict=True):
            self.rows[target] = self.rows[source]
        del self.rows[remaining:]

        frees_memory = remaining <= self.allocated_rows // 2
        if frees_memory:
            self.allocated_rows = remaining
        for layer, cache in self.cache.items():
            cache[:, targets] = cache[:, sources]
            kept = cache[:, :remaining]
            self.cache[layer] = kept.clone() if frees_memory else kept


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, groups: list[Group], **options: Any
) -> Any:
    """Split one forward pass into its groups, each of which attends to its own cache."""
    sizes = [len(group.rows) for group in groups]
    queries = query.split(sizes)
    new_kvs = torch.stack([key, value]).to(query.dtype).split(sizes, 1)
    scale = options.get("scaling")
    window = options.get("sliding_window")
    outputs = []
    for group, group_query, new_kv in zip(groups, queries, new_kvs, strict=True):
        outputs.append(group.attend(module.layer_idx, group_query, new_kv, scale, window))
    return torch.cat(outputs).transpose(1, 2).contiguous(), None


AttentionInterface.register(ATTENTION, _attention)
