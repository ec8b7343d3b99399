"""Make a large Llama that computes what SmolLM2-135M computes.

A benchmark then has a large model's cost and real answers, with no large download. The added rows
are random and the added output columns are zero, so they cost time and change only the rounding.
"""

import json
import math
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file


class Sizes(NamedTuple):
    """Fields of a config. None may be smaller than the small model's."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int


SEVEN_BILLION = Sizes(4096, 14336, 32, 64, 16)
TINY = Sizes(640, 1600, 31, 16, 4)


class _Widener:
    def __init__(self, small: Path, sizes: Sizes) -> None:
        self.sizes = sizes
        self.old = load_file(small / "model.safetensors")
        self.config = json.loads((small / "config.json").read_text())
        self.width = self.config["hidden_size"]
        heads = self.config["num_attention_heads"]
        self.head_dim = self.width // heads
        most_rows = max(sizes.intermediate_size, sizes.num_attention_heads * self.head_dim)
        generator = torch.Generator().manual_seed(0)
        self.noise = 0.02 * torch.randn(most_rows, sizes.hidden_size, generator=generator)

        # Each query head must stay with its own KV head, in the larger groups.
        old_group = heads // self.config["num_key_value_heads"]
        new_group = sizes.num_attention_heads // sizes.num_key_value_heads
        old_heads = torch.arange(heads)
        new_heads = old_heads // old_group * new_group + old_heads % old_group
        first_rows = new_heads[:, None] * self.head_dim
        self.query_rows = (first_rows + torch.arange(self.head_dim)).flatten()

    def _with_old_values(self, name: str, matrix: Any) -> Any:
        matrix = matrix.to(torch.bfloat16, copy=True)
        if name not in self.old:  # an added layer
            return matrix
        old = self.old[name]
        if "q_proj" in name:
            matrix[self.query_rows, : self.width] = old
        elif "o_proj" in name:
            matrix[: self.width, self.query_rows] = old
        else:
            matrix[: old.shape[0], : old.shape[1]] = old
        return matrix

    def _norm(self, name: str) -> Any:
        """RMSNorm now averages over more numbers, of which the new ones are zero."""
        weight = torch.ones(self.sizes.hidden_size, dtype=torch.bfloat16)
        if name in self.old:
            scale = math.sqrt(self.width / self.sizes.hidden_size)
            weight[: self.width] = self.old[name].float() * scale
        return weight

    def weights(self) -> dict[str, Any]:
        hidden, inner, layers, heads, kv_heads = self.sizes
        starts = {
            "self_attn.q_proj": self.noise[: heads * self.head_dim],
            "self_attn.k_proj": self.noise[: kv_heads * self.head_dim],
            "self_attn.v_proj": self.noise[: kv_heads * self.head_dim],
            "self_attn.o_proj": torch.zeros(hidden, heads * self.head_dim),
            "mlp.gate_proj": self.noise[:inner],
            "mlp.up_proj": self.noise[:inner],
            "mlp.down_proj": torch.zeros(hidden, inner),
        }
        table = "model.embed_tokens.weight"
        new = {
            table: self._with_old_values(table, torch.zeros(self.config["vocab_size"], hidden)),
            "model.norm.weight": self._norm("model.norm.weight"),
        }
        for layer in range(layers):
            for part, matrix in starts.items():
                name = f"model.layers.{layer}.{part}.weight"
                new[name] = self._with_old_values(name, matrix)
            for part in ("input_layernorm", "post_attention_layernorm"):
                name = f"model.layers.{layer}.{part}.weight"
                new[name] = self._norm(name)
        return new

    def new_config(self) -> dict[str, Any]:
        epsilon = self.config["rms_norm_eps"] * self.width / self.sizes.hidden_size
        changes = self.sizes._asdict() | {"head_dim": self.head_dim, "rms_norm_eps": epsilon}
        return dict(self.config | changes)


def save(small: Path, folder: Path, sizes: Sizes) -> None:
    """Write the model in `small`, widened to `sizes`, into a new folder."""
    widener = _Widener(small, sizes)
    shutil.copytree(small, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    save_file(widener.weights(), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(widener.new_config()))
