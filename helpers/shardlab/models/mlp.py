"""The tensors of each kind of feed-forward network: dense, or experts."""

from shardlab.models.config import Config
from shardlab.models.shape import Tensor


def _matrices(config: Config, name: str, hidden: int, width: int) -> list[Tensor]:
    matrices = [
        Tensor(f"{name}.up_proj", width, hidden, "rows"),
        Tensor(f"{name}.down_proj", hidden, width, "columns"),
    ]
    if config.family.gated_mlp:
        matrices.append(Tensor(f"{name}.gate_proj", width, hidden, "rows"))
    return matrices


def dense(config: Config, widening: int = 1) -> list[Tensor]:
    is_optional = config.family.experts == "beside the MLP"
    width = widening * config.number("intermediate_size", 0 if is_optional else None)
    if config.option("intermediate_size_is_doubled"):  # it counts the gate's and up's together
        width //= 2
    if width == 0:
        return []
    name = config.family.module("mlp")
    hidden = config.number("hidden_size")
    tensors = _matrices(config, name, hidden, width)
    if config.get("mlp_bias"):
        tensors.append(Tensor(f"{name}.biases", sum(matrix.rows for matrix in tensors)))
    return tensors


def _shared_experts(config: Config, hidden: int, expert_width: int) -> list[Tensor]:
    """Every token passes these."""
    if config.has("shared_expert_intermediate_size"):
        count = config.optional_number("n_shared_experts", 1)
        width = count * config.number("shared_expert_intermediate_size", 0)
    else:
        width = config.optional_number("n_shared_experts") * expert_width
    if width == 0:
        return []
    name = config.family.module("shared")
    tensors = _matrices(config, name, hidden, width)
    if config.family.copies_shared_experts:
        tensors = [matrix._replace(expert="shared") for matrix in tensors]
    if config.option("shared_expert_gate"):
        tensors.append(Tensor(f"{name}_gate", 1, hidden))
    return tensors


def experts(config: Config) -> list[Tensor]:
    module = config.family.module
    hidden = config.number("hidden_size")
    count = config.number("n_routed_experts")
    active = config.number("num_experts_per_tok")
    if active > count:
        raise config.wrong("num_experts_per_tok", f"at most its {count} experts")
    width = config.number("moe_intermediate_size")
    tensors = [Tensor(module("router"), count, hidden), *_shared_experts(config, hidden, width)]

    narrow = config.optional_number("moe_latent_size")
    if narrow:  # the experts work on a shorter vector
        tensors.append(Tensor(f"{module('mlp')}.fc1_latent_proj", narrow, hidden, "copied"))
        tensors.append(Tensor(f"{module('mlp')}.fc2_latent_proj", hidden, narrow, "copied"))
    for matrix in _matrices(config, f"{module('experts')}.0", narrow or hidden, width):
        tensors.append(matrix._replace(copies=count, active=active, expert="routed"))
    if config.option("expert_bias"):
        biases = Tensor(f"{module('experts')}.biases", 2 * width + hidden + 1)
        tensors.append(biases._replace(copies=count, active=active))
    if config.option("enable_moe_block"):  # three more norms, and the router's scales
        tensors.append(Tensor("router.scales", 4 * hidden + count))
    return tensors
