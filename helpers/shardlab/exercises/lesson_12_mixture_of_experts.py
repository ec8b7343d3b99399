"""The checks of lesson 12: What changes with a mixture of experts?"""

from typing import Any

from shardlab import hub
from shardlab.exercises.answers import require_function
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import ranks, shell
from shardlab.exercises.verdicts import NotYet

_LATENT_BYTES = 61 * (512 + 64) * 2  # DeepSeek-R1, for one token
_IN_ONE_CACHE = 20 * 2**30 // _LATENT_BYTES  # tokens
_CHANCE_UNUSED = (1 - 8 / 128) ** 16  # for one expert of Qwen3-30B-A3B, with 16 users

EXERCISES = {
    "experts-read": Exercise(
        right=100 * (1 - _CHANCE_UNUSED),
        tolerance=0.015,
        praise="64%, which is 82 of the 128 experts. One user alone reads 6%.",
        mistakes=[
            (100, "That needs all 16 users to choose different experts. Some choose the same."),
            (100 * _CHANCE_UNUSED, "Those are the experts that nobody has chosen."),
            (128 * (1 - _CHANCE_UNUSED), "That is the number of experts. What percentage is it?"),
            (1 - _CHANCE_UNUSED, "That is the right fraction. Give it as a percentage."),
            (100 * 8 / 128, "That is one user. Each of the 16 chooses separately."),
        ],
        hint="Start with the chance that one token leaves out a given expert: 120 of 128.",
    ),
    "latent-cache": Exercise(
        right=4 * _IN_ONE_CACHE,
        tolerance=0.01,
        praise=(
            "One engine with TP 16 would hold a quarter of that in the same 20 GiB. "
            "So models with latent attention are often served as replicas with a small TP."
        ),
        mistakes=[
            (
                16 * _IN_ONE_CACHE,
                "The four GPUs of a replica each keep the same latent vectors. "
                "How many different caches are there?",
            ),
            (_IN_ONE_CACHE, "That is one replica's cache. How many replicas are there?"),
            (
                2 * _IN_ONE_CACHE,
                "The latent vector stands for both key and value. Leave out that 2.",
            ),
            (8 * _IN_ONE_CACHE, "Each number takes 2 bytes. Did you count them?"),
        ],
        hint="Start with the bytes of one token: layers x (512 + 64) x 2. A GiB is 2**30 bytes.",
    ),
}


# The lab: give each of several real processes some of a real layer's experts.

LAB = "deal-experts"
RANKS = 4
LOG = shell.LOGS / "lab-12.log"
_BLOCK = "model.layers.12.block_sparse_moe"
_FILE_NAMES = {
    "router.weight": "router.layer.weight",
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
}
_TOKENS = 24


def _real_block() -> Any:
    """One layer's router and experts, without the rest of the model."""
    from safetensors import safe_open
    from transformers import AutoConfig
    from transformers.models.granitemoe.modeling_granitemoe import GraniteMoeMoE

    folder = hub.fetch(hub.EXPERT_MODEL)
    block = GraniteMoeMoE(AutoConfig.from_pretrained(folder, experts_implementation="eager"))
    with safe_open(folder / "model.safetensors", "pt") as file:
        weights = {name: file.get_tensor(f"{_BLOCK}.{key}") for name, key in _FILE_NAMES.items()}
    block.load_state_dict(weights)
    return block.requires_grad_(False)


def judge_lab(answer: object) -> str:
    import torch

    function = require_function(answer)
    block = _real_block()
    x = torch.randn(_TOKENS, block.input_size, generator=torch.Generator().manual_seed(1))
    chosen, routing_weights, _ = block.router(x)
    gate_up = block.experts.gate_up_proj.transpose(1, 2).contiguous()
    down = block.experts.down_proj.transpose(1, 2).contiguous()
    whole = block.experts(x, chosen, routing_weights)

    outcome = ranks.run(function, RANKS, [x, chosen, routing_weights, gate_up, down], LOG)
    if any(result.shape != whole.shape for result in outcome.results):
        raise NotYet(
            f"A rank's result must have the shape of `x`, {list(whole.shape)}. "
            "Does it have a row for every token, with zeros where none of its experts was chosen?"
        )
    unweighted = block.experts(x, chosen, torch.ones_like(routing_weights))
    if ranks.is_close(outcome.results[0], unweighted):
        raise NotYet("Every chosen expert counts in full. Where do the routing weights go?")
    question = (
        "Does every expert belong to exactly one rank? "
        "And does each rank look for its experts' own numbers in `chosen`, not for 0 to 7?"
    )
    ranks.check_sum(outcome.results, whole, "experts", question)

    unsplit_work = 2 * chosen.numel() * (gate_up[0].numel() + down[0].numel())
    question = "Does it run only its own experts, and each only on the tokens that chose it?"
    return outcome.check_work(whole, unsplit_work, question)
