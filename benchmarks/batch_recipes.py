"""The ways to batch that people copy today, each as a whole program.

Usage: python batch_recipes.py METHOD IN OUT DTYPE
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 48
FIXED_ROWS = 8
UNPADDED_BUDGET = 8192

Rows = list[list[int]]


def fits(method: str, batch: Rows, row: list[int]) -> bool:
    """Whether this method adds `row` to `batch`, or starts a new batch."""
    if method == "one by one":
        return False
    if method == "unpadded budget":
        return sum(map(len, batch)) + len(row) <= UNPADDED_BUDGET
    return len(batch) < FIXED_ROWS


def batches(method: str, ids: Rows) -> list[Rows]:
    result: list[Rows] = []
    for row in ids:
        if result and fits(method, result[-1], row):
            result[-1].append(row)
        else:
            result.append([row])
    return result


def with_transformers(method: str, chats: list[Any], dtype: str) -> list[str]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    torch.backends.cuda.enable_cudnn_sdp(False)  # as in our engine, or this loses unfairly on a GPU
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).to(device)
    greedy = GenerationConfig(
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    ids = tokenizer.apply_chat_template(chats, add_generation_prompt=True).input_ids

    answers = []
    if method == "generate_batch":
        outputs = model.generate_batch(ids, greedy).values()
        by_prompt = {tuple(output.prompt_ids): output.generated_tokens for output in outputs}
        answers = [by_prompt[tuple(row)] for row in ids]
    else:
        for rows in batches(method, ids):
            batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(model.device)
            prompt_length = batch.input_ids.shape[1]
            generated = model.generate(**batch, generation_config=greedy)
            answers += generated[:, prompt_length:].tolist()
    return list(tokenizer.batch_decode(answers, skip_special_tokens=True))


def with_vllm(chats: list[Any], dtype: str) -> list[str]:
    from vllm import LLM, SamplingParams

    options = json.loads(os.environ["VLLM_OPTIONS"])
    options["dtype"] = dtype
    llm = LLM(MODEL, **options)
    outputs = llm.chat(chats, SamplingParams(temperature=0, max_tokens=NEW_TOKENS))
    return [output.outputs[0].text for output in outputs]


def main(method: str, source: str, output: str, dtype: str) -> None:
    chats = []
    for line in Path(source).read_text().splitlines():
        chats.append([{"role": "user", "content": json.loads(line)["prompt"]}])
    if method == "bare vLLM":
        texts = with_vllm(chats, dtype)
    else:
        texts = with_transformers(method, chats, dtype)
    with Path(output).open("w") as file:
        for text in texts:
            file.write(json.dumps({"response": text}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
