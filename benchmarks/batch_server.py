"""Would a private `vllm serve` with --server be as fast as --engine vllm? Both include the start.

On a GPU, the model can be quicker than the programs around it. A tiny model with random weights
stands for that case: it shows the most rows a second that each way can carry.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import median
from typing import NamedTuple

import batch_labels
import batch_prompts
import label_recipes
from batch import DTYPE, shared_environment

from shardlab import hub, serving

SEED = 11
# vLLM's own defaults for these differ between `LLM` and `vllm serve`.
BATCH_SIZES = {"max_num_seqs": 256, "max_num_batched_tokens": 4096}
CONCURRENCY = 512  # as many requests as --engine vllm keeps in flight
TINY_ROWS = 2000


class Case(NamedTuple):
    name: str
    rows: int
    has_labels: bool
    is_tiny: bool = False


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float  # of all processes
    rows_per_s: float  # after the start


def save_tiny_model(folder: Path) -> None:
    """One narrow layer, with the small model's tokenizer."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    config = AutoConfig.from_pretrained(
        hub.SMALL_MODEL,
        num_hidden_layers=1,
        hidden_size=64,
        intermediate_size=64,
        num_attention_heads=1,
        num_key_value_heads=1,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(hub.SMALL_MODEL).save_pretrained(folder)


def flags_of(keywords: dict[str, object]) -> Iterator[str]:
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no-{name}"
        else:
            yield f"--{name}={value}"


@contextmanager
def private_server(model: Path, environment: dict[str, str], log: Path) -> Iterator[str]:
    """The socket of a server that has the options and variables of --engine vllm."""
    flags = flags_of(json.loads(environment["VLLM_OPTIONS"]) | BATCH_SIZES)
    quiet = ["--disable-uvicorn-access-log", "--disable-log-stats"]
    socket = str(serving.new_socket())
    program = Path(sys.executable).with_name("vllm")
    command = [str(program), "serve", str(model), "--uds", socket, *quiet, *flags]
    server = serving.start(command, environment, log=log)
    try:
        with redirect_stdout(sys.stderr):
            server.wait_until_ready()
        yield socket
    finally:
        server.stop()


def batch_command(case: Case, folder: Path) -> list[str]:
    if case.has_labels:
        texts = batch_labels.prompts(case.rows)
        options = ["--choices", ",".join(label_recipes.LABELS)]
    else:
        texts = batch_prompts.prompts(case.rows, SEED)
        options = ["--max-new-tokens", "1" if case.is_tiny else "48"]
    source = folder / "prompts.jsonl"
    source.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    files = [str(source), str(folder / "out.jsonl")]
    return [sys.executable, "-m", "shardlab", "batch", *files, "--quiet", *options]


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed(case: Case, way: str, model: Path, folder: Path) -> Timing:
    command = batch_command(case, folder)
    environment = shared_environment(label_recipes.LABELS if case.has_labels else None)
    cpu_before_s = cpu_seconds()
    started = time.perf_counter()
    if way == "engine":
        command += ["--model", str(model), "--engine", "vllm", "--dtype", DTYPE]
        command += ["--engine-options", json.dumps(BATCH_SIZES)]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        wall_s = time.perf_counter() - started
    else:
        with private_server(model, environment, folder / "vllm.log") as socket:
            command += ["--server", socket, "--concurrency", str(CONCURRENCY)]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            wall_s = time.perf_counter() - started  # in the server's favour, without its end
    pace = json.loads((folder / "out.jsonl.progress/0-of-1.pace").read_text())
    return Timing(wall_s, cpu_seconds() - cpu_before_s, pace["asked"] / pace["work_s"])


def compare(case: Case, model: Path, rounds: int) -> None:
    order = ["engine", "server"]
    timings: dict[str, list[Timing]] = {way: [] for way in order}
    for _ in range(rounds):
        for way in order:
            with tempfile.TemporaryDirectory() as folder:
                timings[way].append(timed(case, way, model, Path(folder)))
            print(f"{case.name}, {way}: {timings[way][-1]}", file=sys.stderr)
        order.reverse()  # so that neither gains from its position
    cells = [case.name, f"{case.rows:,}"]
    for field in Timing._fields:
        medians = (median(getattr(one, field) for one in runs) for runs in timings.values())
        cells.append(" / ".join(f"{value:,.0f}" for value in medians))
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rows", type=int, nargs="*", default=[48, 300])
    parser.add_argument("--tiny-rows", type=int, nargs="*", default=[TINY_ROWS])
    arguments = parser.parse_args()

    cases = []
    for rows in arguments.rows:
        cases.append(Case("Free text", rows, has_labels=False))
        cases.append(Case("Labels", rows, has_labels=True))
    for rows in arguments.tiny_rows:
        cases.append(Case("One token, tiny model", rows, has_labels=False, is_tiny=True))
        cases.append(Case("Labels, tiny model", rows, has_labels=True, is_tiny=True))
    print("Each cell has --engine vllm, and then the server.")
    print("| Work | Rows | Seconds | CPU seconds | Rows a second, after the start |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as tiny:
        save_tiny_model(Path(tiny))
        for case in cases:
            model = Path(tiny) if case.is_tiny else hub.fetch(hub.SMALL_MODEL)
            compare(case, model, arguments.rounds)


if __name__ == "__main__":
    main()
