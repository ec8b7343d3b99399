"""Seven ways to answer one file of prompts, each timed as a whole process, in several rounds."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import batch_recipes
from batch_prompts import prompts

from shardlab import hardware, hub, models
from shardlab.batch.engines import layout
from shardlab.batch.options import Options

RECIPES = ("one by one", "fixed batches", "unpadded budget", "generate_batch", "bare vLLM")
OURS = {"ours, transformers": "transformers", "ours, vLLM": "vllm"}
# For each of our engines: its rivals, and how many times as fast as the best of them it must be.
TARGETS = {
    "ours, transformers": (["fixed batches", "unpadded budget"], 3),
    "ours, vLLM": (["bare vLLM"], 0.9),
}
DTYPE = "float32"  # in 16 bits, rounding lets equally right programs choose different words
LEAST_EQUAL_SHARE = 0.95  # of our answers, compared with the first method's


@dataclass
class Runs:
    """One method's results, with an entry for each round."""

    seconds: list[float] = field(default_factory=list)
    equal_answers: list[int] = field(default_factory=list)


def shared_environment(labels: list[str] | None = None) -> dict[str, str]:
    """One device and the same variables for every method, and our engine options for bare vLLM."""
    options = Options(
        model=batch_recipes.MODEL, engine="vllm", dtype=DTYPE, tp=1, replicas=1, choices=labels
    )
    model = models.resolve(hub.fetch(batch_recipes.MODEL))
    (replica,) = layout.place(options, model, hardware.machine()).replicas
    return replica.env() | {"VLLM_OPTIONS": json.dumps(replica.vllm_options())}


def command_for(method: str, source: Path, output: Path) -> list[str]:
    if method in RECIPES:
        return [sys.executable, batch_recipes.__file__, method, str(source), str(output), DTYPE]
    command = [sys.executable, "-m", "shardlab", "batch", str(source), str(output)]
    command += ["--engine", OURS[method], "--model", batch_recipes.MODEL, "--dtype", DTYPE]
    command += ["--max-new-tokens", str(batch_recipes.NEW_TOKENS)]
    return command


def timed(method: str, source: Path, output: Path) -> float:
    command = command_for(method, source, output)
    environment = shared_environment()
    started = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{method} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started


def run_rounds(methods: list[str], texts: list[str], rounds: int, folder: Path) -> dict[str, Runs]:
    """Every second round runs the methods in reverse, so that none gains from its position."""
    source = folder / "prompts.jsonl"
    with source.open("w") as file:
        for text in texts:
            file.write(json.dumps({"prompt": text}) + "\n")

    results = {method: Runs() for method in methods}
    first_answers: list[str] = []
    order = list(methods)
    for round_number in range(1, rounds + 1):
        for index, method in enumerate(order):
            output = folder / f"{round_number}-{index}.jsonl"
            seconds = timed(method, source, output)
            answers = [json.loads(line)["response"] for line in output.read_text().splitlines()]
            if not first_answers:
                first_answers = answers
            equal = sum(a == b for a, b in zip(answers, first_answers, strict=True))
            results[method].seconds.append(seconds)
            results[method].equal_answers.append(equal)
            print(f"round {round_number}, {method}: {seconds:.0f} s, {equal} same", file=sys.stderr)
        order.reverse()
    return results


def print_table(results: dict[str, Runs]) -> None:
    print("| Method | Seconds, median | Range | Answers equal to the first |\n|---|---|---|---|")
    for method, runs in results.items():
        spread = f"{min(runs.seconds):.0f} to {max(runs.seconds):.0f}"
        print(f"| {method} | {median(runs.seconds):.0f} | {spread} | {min(runs.equal_answers)} |")


def check_targets(results: dict[str, Runs], prompt_count: int) -> bool:
    """Print each engine's gain over its best rival, and return whether all targets are met."""
    medians = {method: median(runs.seconds) for method, runs in results.items()}
    all_met = True
    for ours, (rivals, target) in TARGETS.items():
        measured_rivals = [rival for rival in rivals if rival in medians]
        best_rival = min(measured_rivals, key=lambda rival: medians[rival])
        gain = medians[best_rival] / medians[ours]
        print(f"{ours}: {gain:.2f} times as fast as {best_rival} (target: {target})")
        equal_share = min(results[ours].equal_answers) / prompt_count
        if gain < target or equal_share < LEAST_EQUAL_SHARE:
            all_met = False
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--seed", type=int, default=0)
    optional_methods = ["one by one", "unpadded budget", "generate_batch"]
    parser.add_argument("--without", action="append", default=[], choices=optional_methods)
    arguments = parser.parse_args()

    methods = [method for method in (*RECIPES, *OURS) if method not in arguments.without]
    texts = prompts(arguments.prompts, arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        results = run_rounds(methods, texts, arguments.rounds, Path(folder))
    print_table(results)
    return 0 if check_targets(results, len(texts)) else 1


if __name__ == "__main__":
    sys.exit(main())
