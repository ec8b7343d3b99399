"""What a model's config says about starting it, whether or not the planner can count the model."""

import re
from dataclasses import dataclass
from typing import Any

from shardlab import InputError
from shardlab.models import Model

_POOLS = re.compile(r"(Model|MaskedLM|Classification|Retrieval|Ranking)$")
_GENERATES = re.compile(r"LMHead|Chat|Omni|Diffusion")  # although its name ends like those


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Empty for a model whose config cannot be read."""

    model_type: str = ""
    architectures: tuple[str, ...] = ()
    has_fp8_weights: bool = False
    has_sparse_attention: bool = False

    @property
    def is_embedding_model(self) -> bool:
        """Also true of rerankers and classifiers, which write no text either."""
        names = self.architectures
        return bool(names) and all(_POOLS.search(n) and not _GENERATES.search(n) for n in names)


def _table(config: dict[str, Any], key: str) -> dict[str, Any]:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def of(model: Model, ask_hub: bool = True) -> Traits:
    try:
        config = model.config(ask_hub)
    except InputError:  # `Model.shape` reports it, to those who need a plan
        return Traits()
    text = _table(config, "text_config") or config
    quantization = _table(config, "quantization_config") or _table(text, "quantization_config")
    architectures = config.get("architectures")
    return Traits(
        model_type=str(config.get("model_type") or ""),
        architectures=tuple(map(str, architectures)) if isinstance(architectures, list) else (),
        has_fp8_weights=bool(re.search(r"fp8|'block'", str(quantization), re.IGNORECASE)),
        has_sparse_attention=bool(text.get("index_topk")),
    )
