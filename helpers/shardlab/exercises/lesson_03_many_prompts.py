"""The checks of lesson 03: How do I run many prompts at once?"""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from shardlab.exercises.answers import call
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.verdicts import NotYet

EXERCISES = {
    "batch-from-memory": Exercise(
        right=24,
        praise=(
            "24 rows at most. Stay a little lower: reading the prompts needs working memory too."
        ),
        mistakes=[
            (32, "The cache also grows with each new token, so count the answers as well."),
            (96, "The prompts are cached too, not just the answers."),
            (24 * 2048, "Those are tokens. How many rows do they make?"),
        ],
        hint=(
            "One row ends up with prompt + answer tokens, each costing 128 KiB. "
            "How many rows fit in 6 GiB?"
        ),
    ),
    "padded-tokens": Exercise(
        right=lambda lengths, new: len(lengths) * (max(lengths) + new),
        praise="One long prompt makes every row in its batch long.",
        mistakes=[
            (
                lambda lengths, new: sum(lengths) + new * len(lengths),
                "That leaves out the padding, which costs as much as real tokens.",
            ),
            (
                lambda lengths, new: sum(lengths) + new,
                "That leaves out the padding, and every row gets new tokens.",
            ),
            (lambda lengths, new: len(lengths) * max(lengths), "The answers need memory too."),
            (
                lambda lengths, new: len(lengths) * max(lengths) + new,
                "Every row gets the new tokens.",
            ),
        ],
        hint="A batch is a rectangle. How tall is it, and how wide at the end?",
        cases=[([10, 10, 4000], 50), ([7], 3)],
    ),
}


# The lab: repair a batching loop, until its answers equal single ones and little is padding.

LAB = "batching-loop"
NEW_TOKENS = 6
MOST_BATCHES = 4
MOST_PADDING = 0.15
_PREAMBLE = "I am writing a quiz for my friends, and I would like some help with one question. "
_COUNTRIES = ("France", "Japan", "Egypt", "Italy", "Spain", "Canada", "Greece", "Peru")
_QUESTIONS = ("What is the capital of {}?", "In one word, which language is spoken in {}?")
_OPENINGS = ("Hello. ", "Next: ", "Good day to you, my friend. ", "Please tell me this one. ")
# Long and short prompts take turns, also in alphabetical order, so only sorting by length saves
# padding. No two have the same length, so every batch has some padding to get wrong.
PROMPTS = tuple(
    _OPENINGS[index // 2]
    + _PREAMBLE * (2 * (index % 2))
    + _QUESTIONS[index // 2 % 2].format(country)
    for index, country in enumerate(_COUNTRIES)
)

_single_answers: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Batch:
    """What reached the model in one prefill."""

    rows: list[list[int]]
    masks: list[list[int]]


def _ids(tokenizer: Any, prompt: str) -> list[int]:
    chat = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def _answer_alone(model: Any, tokenizer: Any, prompt: str) -> str:
    import torch

    ids = torch.tensor([_ids(tokenizer, prompt)], device=model.device)
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, do_sample=False
    )
    return str(tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True)).strip()


def _watched_run(answer: object, model: Any) -> tuple[Any, list[_Batch]]:
    batches = []

    def watch(_module: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
        ids, mask = keywords.get("input_ids"), keywords.get("attention_mask")
        if ids is not None and ids.shape[1] > 1:
            mask = ids.new_ones(ids.shape) if mask is None else mask
            batches.append(_Batch(ids.tolist(), mask.tolist()))

    with model.register_forward_pre_hook(watch, with_kwargs=True):
        return call(answer, list(PROMPTS), NEW_TOKENS), batches


def _check_row(row: list[int], mask: list[int], wanted: list[list[int]], pad_id: int) -> None:
    visible = [token for token, is_real in zip(row, mask, strict=True) if is_real]
    if visible in wanted and mask[-1]:
        return
    if row[-1] == pad_id:
        raise NotYet(
            "A row that reached the model ends in padding, so the model continues from a pad "
            "token. On which side does the padding belong?"
        )
    if any(row[-len(ids) :] == ids for ids in wanted):
        raise NotYet(
            "The model reads the padding as part of the conversation, or misses real tokens. "
            "What tells `generate` which tokens are padding?"
        )
    raise NotYet("A row is not in the model's chat format. Is the chat template applied once?")


def _about_the_difference(given: str, expected: str) -> str:
    if given.endswith(expected) or expected.endswith(given):
        return (
            "It begins at the wrong place. Is the prompt cut off by tokens, at the batch's width?"
        )
    if given.startswith(expected) or expected.startswith(given):
        return "It ends at the wrong place. Does `generate` get the function's `new_tokens`?"
    return "How do your `generate` and your decoding differ from those in the lesson's `answers`?"


def _check_answers(answers: Any, expected: list[str], exact: bool) -> None:
    is_list = isinstance(answers, list | tuple) and len(answers) == len(PROMPTS)
    if not is_list or not all(isinstance(answer, str) for answer in answers):
        raise NotYet(
            f"The check sent {len(PROMPTS)} prompts, and got {answers!r:.300}. "
            "Do you return one text for each?"
        )
    answers = [answer.strip() for answer in answers]
    different = [index for index, answer in enumerate(answers) if answer != expected[index]]
    if len(different) <= (0 if exact else 1):  # in 16 bits, rounding may change a token
        return
    index = different[0]
    question = _about_the_difference(answers[index], expected[index])
    if sorted(answers) == sorted(expected):
        question = "All the right answers are there. How does each get back to its prompt's place?"
    raise NotYet(
        f"Prompt {index} got {answers[index][:80]!r}, but alone it gets {expected[index]!r}. "
        f"{question}"
    )


def judge_lab(answer: object, model: Any, tokenizer: Any) -> str:
    answers, batches = _watched_run(answer, model)
    if not batches:
        raise NotYet("No batch reached the lesson's `model`. Does your loop call model.generate?")
    wanted = [_ids(tokenizer, prompt) for prompt in PROMPTS]
    tokens = 0
    padding = 0
    for batch in batches:
        for row, mask in zip(batch.rows, batch.masks, strict=True):
            _check_row(row, mask, wanted, tokenizer.pad_token_id)
            tokens += len(row)
            padding += mask.count(0)

    if model not in _single_answers:
        _single_answers[model] = [_answer_alone(model, tokenizer, prompt) for prompt in PROMPTS]
    _check_answers(answers, _single_answers[model], exact=model.dtype.itemsize >= 4)
    result = (
        f"The answers equal single ones. Batches: {len(batches)}. Padding: {padding / tokens:.0%}."
    )
    if len(batches) > MOST_BATCHES:
        raise NotYet(f"{result} How can {MOST_BATCHES} batches hold all the prompts?")
    if padding > MOST_PADDING * tokens:
        raise NotYet(
            f"{result} Which prompts should share a batch, to stay under {MOST_PADDING:.0%}?"
        )
    return result
