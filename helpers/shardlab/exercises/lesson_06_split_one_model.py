"""The checks of lesson 06: How do I split one model?"""

from typing import Any

from shardlab import hub
from shardlab.exercises.answers import require_function
from shardlab.exercises.exercise import Exercise, in_any_order
from shardlab.exercises.runners import ranks, shell
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "layout": Exercise(
        right=(4, 5),
        praise=(
            "TP 4 keeps the frequent all-reduce messages on NVLink. "
            "The 126 layers are cut 25, 25, 25, 26, 25."
        ),
        mistakes=[
            ((20, 1), "20 does not divide 128 heads, and TP across nodes would be slow anyway."),
            ((4, 4), "That uses four of the five nodes."),
            ((5, 4), "5 does not divide 128 heads, and a node has only four GPUs."),
            (
                (1, 20),
                "That runs, but each token would be read by one GPU at a time. "
                "Use the NVLink in each node.",
            ),
            (
                (2, 10),
                "That runs, but leaves half of each node's NVLink group unused for a given token.",
            ),
        ],
        hint="Give (tp, pp). Their product is the number of GPUs, and TP stays inside a node.",
    ),
    "tp-sizes": Exercise(
        right=[1, 2, 4],
        praise="So on a node of eight GPUs it is TP 4, with two stages or two replicas.",
        mistakes=[
            (
                [1, 2, 4, 7],
                "7 divides the 28 heads, but 4 KV heads can be neither divided nor copied "
                "evenly over 7.",
            ),
            (
                [1, 2, 4, 8],
                "8 suits the KV heads, each copied twice, but does not divide the 28 heads.",
            ),
            ([2, 4], "Those are right, but 1 is missing. It is always allowed."),
        ],
        hint=(
            "Give a list. A size must divide the heads, "
            "and divide or be a multiple of the KV heads."
        ),
        tidy=in_any_order,
    ),
}


# The lab: split a real layer's attention by heads, over real processes.

LAB = "split-attention"
RANKS = 3  # the small model has 9 heads and 3 KV heads
LOG = shell.LOGS / "lab-06.log"
_LAYER = 10
_TOKENS = 7


def _inputs_and_result() -> tuple[list[Any], Any]:
    """x and the four matrices, and what the real layer makes of them without positions."""
    import torch
    from transformers import AutoModelForCausalLM

    folder = hub.fetch(hub.SMALL_MODEL)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32").requires_grad_(False)
    layer = model.model.layers[_LAYER].self_attn
    x = torch.randn(_TOKENS, model.config.hidden_size, generator=torch.Generator().manual_seed(1))
    no_rotation = (torch.ones(1, _TOKENS, layer.head_dim), torch.zeros(1, _TOKENS, layer.head_dim))
    whole = layer(x[None], position_embeddings=no_rotation, attention_mask=None)[0][0]
    projections = (layer.q_proj, layer.k_proj, layer.v_proj, layer.o_proj)
    return [x, *(projection.weight.T.contiguous() for projection in projections)], whole


def judge_lab(answer: object) -> str:
    function = require_function(answer)
    inputs, whole = _inputs_and_result()
    outcome = ranks.run(function, RANKS, inputs, LOG)
    if any(result.shape != whole.shape for result in outcome.results):
        raise NotYet(
            f"A rank's result must have the shape {list(whole.shape)}. Which way is `output` cut?"
        )
    question = (
        "Does each rank have whole heads, the KV head that those heads use, "
        "and the matching rows of `output`?"
    )
    ranks.check_sum(outcome.results, whole, "heads", question)

    unsplit_work = 2 * _TOKENS * sum(matrix.numel() for matrix in inputs[1:])
    question = "Do you cut the matrices before you multiply by them?"
    return outcome.check_work(whole, unsplit_work, question)
