"""The ways to label a file without our package, each as a whole program.

Usage: python label_recipes.py METHOD IN OUT
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LABELS = ["traffic", "housing", "crime", "pollution"]
FIXED_ROWS = 16
NEW_TOKENS = 8


def usual_recipe(chats: list[Any]) -> list[dict[str, Any]]:
    """It writes text, in which the user then looks for a label."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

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


def bare_vllm(chats: list[Any]) -> list[dict[str, Any]]:
    """The same probabilities as ours: a request for each row and each start of a label."""
    import torch
    from vllm import LLM, SamplingParams

    llm = LLM(MODEL, **json.loads(os.environ["VLLM_OPTIONS"]))
    tokenizer = llm.get_tokenizer()
    paths = [tokenizer.encode(label, add_special_tokens=False) for label in LABELS]
    starts = sorted({tuple(path[:length]) for path in paths for length in range(len(path))})
    wanted = sorted({token for path in paths for token in path})
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    requests = [{"prompt_token_ids": [*prompt, *start]} for prompt in prompts for start in starts]
    sampling = SamplingParams(temperature=0, max_tokens=1, logprob_token_ids=wanted)
    outputs = iter(llm.generate(requests, sampling))

    rows = []
    for _ in prompts:
        after = {start: next(outputs).outputs[0].logprobs[0] for start in starts}
        totals = [
            sum(after[tuple(path[:length])][token].logprob for length, token in enumerate(path))
            for path in paths
        ]
        shares = torch.tensor(totals).softmax(0).tolist()
        rows.append({"probabilities": dict(zip(LABELS, shares, strict=True))})
    return rows


def main(method: str, source: str, output: str) -> None:
    lines = Path(source).read_text().splitlines()
    chats = [[{"role": "user", "content": json.loads(line)["prompt"]}] for line in lines]
    rows = bare_vllm(chats) if method == "bare vLLM" else usual_recipe(chats)
    Path(output).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
