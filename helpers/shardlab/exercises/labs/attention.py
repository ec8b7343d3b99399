"""Lesson 06: split a real layer's attention by heads, over real processes."""

from typing import Any

from shardlab import hub
from shardlab.exercises.labs import ranks, shell
from shardlab.exercises.labs.lab import NotYet, require_function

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


def judge(answer: object) -> str:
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
