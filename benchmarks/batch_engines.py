"""Does --engine auto finish within 10% of the better engine, start included?

It is timed on this machine against the engine that it did not take. For an H100, its choice is
compared with our one run there, scaled by the number of rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import batch_labels
import batch_prompts
import label_recipes

from shardlab import hub, models
from shardlab.batch.engines import auto
from shardlab.batch.options import Options
from shardlab.batch.task import open_task
from shardlab.hardware import Gpu, Inventory
from shardlab.models import built_in

MOST_SLOWDOWN = 1.1
SEED = 11  # another than those on which the estimate was fitted
H100 = Gpu("0", "NVIDIA H100 80GB HBM3", 79.2, 78.7, 9.0)
H100_ROWS = 2000
H100_START_AND_WORK_S = {"transformers": (11, 63), "vllm": (85, 15)}
WIDENED_MODEL = {"vocab_size": 49152, "tie_word_embeddings": True}  # otherwise like Llama-3.1-8B


def write_prompts(folder: Path, texts: list[str]) -> Path:
    source = folder / "prompts.jsonl"
    source.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    return source


def timed(source: Path, engine: str, options: list[str]) -> tuple[str, float]:
    """The engine that answered, and the seconds of the whole process."""
    output = source.with_name(f"{engine}.jsonl")
    command = [sys.executable, "-m", "shardlab", "batch", str(source), str(output), *options]
    command += ["--model", hub.SMALL_MODEL, "--engine", engine]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode != 0:
        raise SystemExit(f"{engine} failed:\n{done.stderr[-3000:]}")
    return json.loads(Path(f"{output}.progress/run.json").read_text())["engine"], seconds


def measured_here(name: str, texts: list[str], options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = write_prompts(Path(folder), texts)
        chosen, auto_s = timed(source, "auto", options)
        _, other_s = timed(source, "vllm" if chosen == "transformers" else "transformers", options)
    slowdown = auto_s / min(auto_s, other_s)
    figures = f"{auto_s:.0f} | {other_s:.0f} | {slowdown:.2f}"
    print(f"| {name} | {len(texts):,} | {chosen} | {figures} |", flush=True)
    return slowdown


def calculated_for_an_h100(rows: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = built_in.built_in_config("meta-llama/Llama-3.1-8B-Instruct") | WIDENED_MODEL
        (folder / "config.json").write_text(json.dumps(config))
        source = write_prompts(folder, batch_prompts.prompts(rows, SEED))
        options = Options(model=folder)
        with open_task(source, folder / "out.jsonl", options, print) as task:
            needs = auto.needs_of(task)
        machine = Inventory(16, 128, (H100,), vllm_builds=("cuda",))
        situation = auto.Situation(options, models.resolve(folder), needs, lambda: machine)
        chosen = auto.choose(situation, begun_with=None).engine
        is_quick = situation.placement(chosen).is_quick
        seconds = {
            engine: start_s + work_s * rows / H100_ROWS
            for engine, (start_s, work_s) in H100_START_AND_WORK_S.items()
        }
        auto_s = situation.seconds(chosen) if is_quick else seconds[chosen]
    how = f"{chosen}, not compiled (estimated)" if is_quick else chosen
    slowdown = auto_s / min(seconds.values())
    figures = f"{seconds['transformers']:,.0f} | {seconds['vllm']:,.0f} | {auto_s:,.0f}"
    print(f"| {rows:,} | {how} | {figures} | {slowdown:.2f} |", flush=True)
    return slowdown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[50, 400, 2000])
    parser.add_argument("--dtype", default="auto")
    arguments = parser.parse_args()

    print("| Rows | On an H100, auto takes | transformers, s | vLLM, s | auto, s | Ratio |")
    print("|---" * 6 + "|")
    slowdowns = [calculated_for_an_h100(rows) for rows in (50, 2000, 200_000)]
    print("\n| Work | Rows | Here, auto takes | auto, s | The other engine, s | Ratio |")
    print("|---" * 6 + "|")
    for_text = ["--dtype", arguments.dtype, "--max-new-tokens", "48"]
    for_labels = ["--dtype", arguments.dtype, "--choices", ",".join(label_recipes.LABELS)]
    for rows in arguments.rows:
        slowdowns.append(measured_here("Free text", batch_prompts.prompts(rows, SEED), for_text))
        slowdowns.append(measured_here("Labels", batch_labels.prompts(rows), for_labels))
    return 0 if max(slowdowns) <= MOST_SLOWDOWN else 1


if __name__ == "__main__":
    sys.exit(main())
