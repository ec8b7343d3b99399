"""The ways to label a file without our package, each as a whole program.

Usage: python label_recipes.py METHOD IN OUT
"""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LABELS = ["traffic", "housing", "crime", "pollution"]
FIXED_ROWS = 16
NEW_TOKENS = 8
NEGLIGIBLE = 0.001


def usual_recipe(chats: list[Any]) -> list[dict[str, Any]]:
    """It writes text, in which the user then looks for a label."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.backends.cuda.enable_cudnn_sdp(False)  # as in our engine, or this loses unfairly on a GPU
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32").to(device)
    texts = []
    for start in range(0, len(chats), FIXED_ROWS):
        batch = tokenizer.apply_chat_template(
            chats[start : start + FIXED_ROWS],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(device)
        generated = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
        texts += tokenizer.batch_decode(generated[:, batch.input_ids.shape[1] :])
    return [{"response": text} for text in texts]


def spellings(label: str) -> list[str]:
    return [space + text for text in (label, label.title(), label.upper()) for space in ("", " ")]


def bare_vllm(chats: list[Any]) -> list[dict[str, Any]]:
    """The same probabilities as ours, in rounds: each reads one more token of every spelling.

    Like ours, it leaves out a spelling that is a thousand times less likely than the best one.
    """
    from vllm import LLM, SamplingParams

    llm = LLM(MODEL, **json.loads(os.environ["VLLM_OPTIONS"]))
    tokenizer = llm.get_tokenizer()
    label_of = {
        tuple(tokenizer.encode(text, add_special_tokens=False)): label
        for label in LABELS
        for text in spellings(label)
    }
    following: dict[tuple[int, ...], set[int]] = {}
    for path in label_of:
        for length, token in enumerate(path):
            following.setdefault(path[:length], set()).add(token)
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)

    found: list[dict[tuple[int, ...], float]] = [{(): 1} for _ in prompts]
    asked: list[tuple[int, tuple[int, ...]]] = [(row, ()) for row in range(len(prompts))]
    while asked:
        requests = [{"prompt_token_ids": [*prompts[row], *path]} for row, path in asked]
        sampling = [
            SamplingParams(temperature=0, max_tokens=1, logprob_token_ids=list(following[path]))
            for _, path in asked
        ]
        longer = []
        for (row, path), output in zip(asked, llm.generate(requests, sampling), strict=True):
            for token in following[path]:
                logprob = output.outputs[0].logprobs[0][token].logprob
                found[row][(*path, token)] = found[row][path] * math.exp(logprob)
                longer.append((row, (*path, token)))
        best = [max(of_row.get(path, 0) for path in label_of) for of_row in found]
        asked = [
            (row, path)
            for row, path in longer
            if path in following and found[row][path] > NEGLIGIBLE * best[row]
        ]

    rows = []
    for of_row in found:
        sums = dict.fromkeys(LABELS, 0.0)
        for path, label in label_of.items():
            sums[label] += of_row.get(path, 0)
        mass = sum(sums.values())
        rows.append({"probabilities": {label: one / mass for label, one in sums.items()}})
    return rows


def main(method: str, source: str, output: str) -> None:
    lines = Path(source).read_text().splitlines()
    chats = [[{"role": "user", "content": json.loads(line)["prompt"]}] for line in lines]
    rows = bare_vllm(chats) if method == "bare vLLM" else usual_recipe(chats)
    Path(output).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
