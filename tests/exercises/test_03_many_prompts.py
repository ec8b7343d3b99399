"""The checks of lesson 03."""

import numpy as np
import pytest


def test_batch_from_memory(tries):
    tokens = 6 * 1024 * 1024 // 128  # the cache in KiB, by the KiB of one token
    exercise = tries("batch-from-memory")
    exercise.right(tokens // (1536 + 512))
    exercise.wrong(tokens // 1536, "count the answers")
    exercise.wrong(tokens // 512, "prompts are cached too")
    exercise.wrong(tokens, "Those are tokens")


def by_padding_them(lengths, new):
    rows = [np.pad(np.ones(length), (max(lengths) - length, new)) for length in lengths]
    return np.stack(rows).size


def test_padded_tokens(tries):
    exercise = tries("padded-tokens")
    exercise.right(by_padding_them)
    exercise.wrong(lambda lengths, new: sum(n + new for n in lengths), "padding, which costs")
    exercise.wrong(lambda lengths, new: sum([*lengths, new]), "padding, and every row")
    exercise.wrong(lambda lengths, new: by_padding_them(lengths, 0), "answers need memory")
    exercise.wrong(lambda lengths, new: by_padding_them(lengths, 0) + new, "Every row gets")


# The lab.


@pytest.fixture(scope="module")
def loaded(settings):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(settings.model, dtype="float32")
    return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(settings.model)}


@pytest.fixture
def loop(loaded):
    model, tokenizer = loaded.values()

    def make(side="left", mask=True, sort=len, restore=True, cut="width", template=True, **sizes):
        rows = sizes.get("rows", 4)

        def answer_many(prompts, new_tokens):
            order = list(range(len(prompts)))
            if sort:
                order.sort(key=lambda index: sort(prompts[index]))
            answers = {}
            for start in range(0, len(order), rows):
                chosen = order[start : start + rows]
                texts = [prompts[index] for index in chosen]
                if template:
                    chats = [[{"role": "user", "content": text}] for text in texts]
                    texts = tokenizer.apply_chat_template(
                        chats, add_generation_prompt=True, tokenize=False
                    )
                batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
                if not mask:
                    del batch["attention_mask"]
                output = model.generate(**batch, max_new_tokens=sizes.get("new", new_tokens))
                if cut == "width":
                    output = output[:, batch.input_ids.shape[1] :]
                if cut == "own length":
                    lengths = batch.attention_mask.sum(1)
                    output = [row[length:] for row, length in zip(output, lengths, strict=True)]
                decoded = tokenizer.batch_decode(output, skip_special_tokens=True)
                answers.update(zip(chosen, decoded, strict=True))
            return [answers[index] for index in (sorted(order) if restore else order)]

        return answer_many

    return make


@pytest.fixture
def lab(tries, loaded):
    return tries("batching-loop", **loaded)


@pytest.mark.slow
def test_smaller_batches_are_right_too(lab, loop):
    lab.right(loop(rows=2), "Batches: 4")
    lab.not_tried(...)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"side": "right"}, "which side"),
        ({"mask": False}, "reads the padding"),
        ({"template": False}, "chat template"),
        ({"cut": False}, "cut off by tokens"),
        ({"restore": False}, "its prompt's place"),
        ({"sort": False}, "share a batch"),
        ({"sort": str, "rows": 2}, "share a batch"),
        ({"sort": str}, "share a batch"),
        ({"cut": "own length", "rows": 2}, "cut off by tokens"),
        ({"side": "right", "mask": False, "rows": 2}, "which side"),
        ({"mask": False, "rows": 2}, "reads the padding"),
        ({"new": 20}, "`new_tokens`"),
        ({"new": 3}, "`new_tokens`"),
        ({"rows": 1}, "Batches: 8"),
    ],
)
def test_usual_mistakes(fault, words, lab, loop):
    lab.wrong(loop(**fault), words)
