"""Four ways to label one file, each timed as a whole process, and the arithmetic's own limit."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

import label_recipes
from batch import shared_environment

from shardlab import memory
from shardlab.exercises.lesson_11_capstone import survey

# Each of our engines, its rival, and how many times as fast it must be.
TARGETS = {"transformers": ("the usual recipe", 4), "vllm": ("bare vLLM", 0.9)}
MOST_DIFFERENCE = 0.001  # between two methods' probabilities
SENTENCES_IN_A_TEXT = 4
MATRIX_ROWS = 2048
INSTRUCTION = """\
You are coding a survey in which people name the biggest problem of their town. Use this codebook.
traffic: cars, roads, jams, parking, speeding, and the time that it takes to get anywhere.
housing: rents, house prices, landlords, waiting lists, and the state of people's homes.
crime: theft, burglary, violence, drugs, and the fear of any of these.
pollution: dirty air, dirty water, waste, and anything else that harms the environment.
If an answer names several problems, choose the first. Reply with the label and nothing else.

Answer: """


def prompts(count: int) -> list[str]:
    chance = random.Random(0)
    topics = list(survey.SENTENCES.values())
    texts = (chance.sample(chance.choice(topics), SENTENCES_IN_A_TEXT) for _ in range(count))
    return [INSTRUCTION + " ".join(sentences) for sentences in texts]


def timed(method: str, source: Path, output: Path) -> tuple[float, list[dict[str, Any]]]:
    command = [sys.executable, label_recipes.__file__, method, str(source), str(output)]
    if method in TARGETS:
        command = [sys.executable, "-m", "shardlab", "batch", str(source), str(output)]
        command += ["--model", label_recipes.MODEL, "--engine", method, "--dtype", "float32"]
        command += ["--choices", ",".join(label_recipes.LABELS)]
    environment = shared_environment(label_recipes.LABELS)
    started = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{method} failed:\n{done.stderr[-3000:]}")
    seconds = time.perf_counter() - started
    print(f"{method}: {seconds:.0f} s", file=sys.stderr)
    return seconds, [json.loads(line) for line in output.read_text().splitlines()]


def largest_difference(ours: list[dict[str, Any]], others: list[dict[str, Any]]) -> float:
    return max(
        abs(float(share - other["probabilities"][label]))
        for our, other in zip(ours, others, strict=True)
        for label, share in our["probabilities"].items()
    )


def print_limit(texts: list[str]) -> None:
    """The time for the layers' matrix products alone, at the best rate that torch reaches here."""
    import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(label_recipes.MODEL)
    chats = [[{"role": "user", "content": text}] for text in texts]
    rows = tokenizer.apply_chat_template(chats, add_generation_prompt=True).input_ids
    shared = next(n for n, tokens in enumerate(zip(*rows, strict=False)) if len(set(tokens)) > 1)
    own = mean(map(len, rows)) - shared
    shape = memory.describe(label_recipes.MODEL)
    in_layers = shape.parameters - shape.vocab_size * shape.hidden_size

    tokens = torch.randn(MATRIX_ROWS, shape.hidden_size)
    weights = torch.randn(3 * shape.hidden_size, shape.hidden_size)
    times = []
    for _ in range(50):
        started = time.perf_counter()
        torch.nn.functional.linear(tokens, weights)
        times.append(time.perf_counter() - started)
    rate = 2 * MATRIX_ROWS * weights.numel() / min(times)
    print(
        f"{shared} shared tokens, and {own:.0f} in each row. At {rate / 1e9:.0f} GFLOP/s on this "
        f"CPU, the rows' own tokens take {2 * in_layers * own * len(rows) / rate:.0f} s."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--engine", action="append", choices=list(TARGETS))
    arguments = parser.parse_args()
    engines = arguments.engine or list(TARGETS)
    texts = prompts(arguments.rows)

    order = [method for engine in engines for method in (TARGETS[engine][0], engine)]
    seconds: dict[str, list[float]] = {method: [] for method in order}
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "prompts.jsonl")
        source.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        for round_number in range(arguments.rounds):
            for method in order:
                took, answers[method] = timed(
                    method, source, Path(folder, f"{method}-{round_number}.jsonl")
                )
                seconds[method].append(took)
            order.reverse()  # so that no method gains from its position

    print("| Engine | Seconds | Against | Seconds | Times as fast | Target |\n" + "|---" * 6 + "|")
    all_met = True
    for engine in engines:
        rival, target = TARGETS[engine]
        ours, theirs = median(seconds[engine]), median(seconds[rival])
        print(
            f"| {engine} | {ours:.0f} | {rival} | {theirs:.0f} | {theirs / ours:.2f} | {target} |"
        )
        all_met = all_met and theirs / ours >= target
    for engine in engines if "bare vLLM" in answers else ():
        difference = largest_difference(answers[engine], answers["bare vLLM"])
        print(f"{engine}: its probabilities differ from bare vLLM's by at most {difference:.1g}.")
        all_met = all_met and difference < MOST_DIFFERENCE
    print_limit(texts)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
