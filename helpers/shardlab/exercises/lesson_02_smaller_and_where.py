"""The checks of lesson 02: How do I make it smaller, and where do the layers go?"""

import functools
from typing import Any

from shardlab import hub, lesson
from shardlab.exercises.answers import call, error_text
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.verdicts import NotYet
from shardlab.plumbing.units import MIB


def _gptq_as_awq(answer: object) -> object:
    return "awq" if answer == "gptq" else answer


EXERCISES = {
    "which-format": Exercise(
        right="awq",
        praise=(
            "About 37 GiB of weights leaves half of the 73 GiB for the cache, "
            "and vLLM runs AWQ and GPTQ without any extra package."
        ),
        mistakes=[
            ("bf16", "131 GiB of weights do not fit in 73 GiB."),
            ("fp8", "68 GiB of weights fit in 73 GiB, but leave almost no cache for your users."),
            (
                "nf4",
                "The size is right, but NF4 is bitsandbytes' format, "
                "which vLLM no longer has built in.",
            ),
        ],
        hint=(
            'Answer "bf16", "fp8", "nf4" or "awq". '
            "First work out which of them leave room for a cache."
        ),
        tidy=_gptq_as_awq,
    ),
    "nf4-bits": Exercise(
        right=4 + 8 / 64 + 32 / (64 * 256),
        praise="4.127 bits. The saving of 0.37 bits is 3 GiB on a 70B model.",
        mistakes=[
            (
                4.5,
                "That is with one 32-bit scale for each block. Double quantization stores it in 8.",
            ),
            (
                4.13,
                "That is close, so your method is probably right. "
                "Give three decimals, or the sum itself.",
            ),
            (4, "The scales need memory too."),
            (
                4.125,
                "Nearly. The 8-bit scales have a 32-bit scale of their own, "
                "one for every 256 of them.",
            ),
            (
                4 + 8 / 64 + 32 / 256,
                "The 32-bit scale serves 256 blocks, which is 256 x 64 weights.",
            ),
        ],
        hint=(
            "Add three terms: the weight, its part of the block's scale, "
            "and its part of the scales' scale."
        ),
        tolerance=2e-4,
    ),
}


# The lab: load a model under a memory budget, with nothing offloaded and little quality lost.

LAB = "memory-budget"
BUDGET_MIB = 150
MOST_DIVERGENCE = 0.18
_TEXT = (
    "The bakery at the end of our street opens before sunrise. By the time the first bus passes, "
    "the shelves are full of bread, and the smell has reached the corner. The owner learned the "
    "trade from her father, who had learned it in another country. She says that the secret is "
    "patience: the dough has to rest for a whole night in a cold room. On Saturdays there is "
    "always a queue, and people who have lived next to each other for years finally find the time "
    "to talk. What is not sold by the evening goes to the school across the road."
)


def _log_probabilities(model: Any) -> Any:
    """For the next token, at each place in the text."""
    import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(hub.fetch(hub.SMALL_MODEL))
    tokens = tokenizer(_TEXT, return_tensors="pt").input_ids.to(model.device)
    with torch.no_grad():
        return model(tokens).logits[0].float().log_softmax(-1).cpu().numpy()


@functools.cache
def _of_the_original() -> Any:
    from transformers import AutoModelForCausalLM

    folder = hub.fetch(hub.SMALL_MODEL)
    return _log_probabilities(AutoModelForCausalLM.from_pretrained(folder, dtype="float32"))


def _skipped(model: Any) -> list[str]:
    quantization = getattr(model.config, "quantization_config", None)
    return list(getattr(quantization, "llm_int8_skip_modules", None) or [])


def _unknown_modules(model: Any) -> list[str]:
    modules = " ".join(name for name, _ in model.named_modules())
    return [name for name in _skipped(model) if name.isidentifier() and name not in modules]


def _divergence(model: Any) -> float:
    """The mean KL divergence of the model's predictions from the original's."""
    import numpy

    original = _of_the_original()
    try:
        theirs = _log_probabilities(model)
    except Exception as error:
        question = "Which of your arguments does that message point to?"
        if _skipped(model) and "lm_head" not in _skipped(model):
            question = 'Your list of modules to skip replaces the default. Where is "lm_head"?'
        raise NotYet(
            f"Your model loads, but when it runs, it stops with {error_text(error)}. {question}"
        ) from error
    return float((numpy.exp(original) * (original - theirs)).sum(-1).mean())


def _check_size(model: Any) -> float:
    places = {parameter.device.type for parameter in model.parameters()}
    if "meta" in places or len(places) > 1:
        raise NotYet(
            "Part of your model is offloaded, which costs most of its speed. "
            "How else can it take less memory?"
        )
    size_mib = float(model.get_memory_footprint() / MIB)
    if size_mib <= BUDGET_MIB:
        return size_mib
    question = "Which format is smaller, or which module need not stay in 16 bits?"
    if not getattr(model, "is_quantized", False):
        question = "It is not quantized. Which argument of from_pretrained takes the format?"
    elif model.get_input_embeddings().weight.element_size() > 2:
        question = "Its unquantized parts are in float32. Which argument makes them smaller?"
    raise NotYet(f"Your model takes {size_mib:.0f} MiB, and the budget is {BUDGET_MIB}. {question}")


def _judged(answer: object) -> str:
    hub.fetch(hub.SMALL_MODEL)
    model = call(answer, hub.SMALL_MODEL)
    if not hasattr(model, "get_memory_footprint"):
        raise NotYet(f"Your function returned a {type(model).__name__}. Where is the model?")
    size_mib = _check_size(model)
    divergence = _divergence(model)
    result = f"Your model takes {size_mib:.0f} MiB, and its KL divergence is {divergence:.3f}."
    if divergence <= MOST_DIVERGENCE:
        return result
    question = (
        f"You have {BUDGET_MIB - size_mib:.0f} MiB to spare. Which modules could stay in 16 bits?"
    )
    quantization = getattr(model.config, "quantization_config", None)
    if getattr(quantization, "bnb_4bit_quant_type", "") == "fp4":
        question = "It is in fp4. Which 4-bit format suits trained weights better?"
    elif unknown := _unknown_modules(model):
        question = f"No module is named {unknown[0]!r}. What are the names of a layer's matrices?"
    raise NotYet(f"{result} The limit is {MOST_DIVERGENCE}. {question}")


def judge_lab(answer: object) -> str:
    try:
        return _judged(answer)
    finally:
        lesson.collect_garbage()
