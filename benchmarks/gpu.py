"""`make bench BENCH=gpu`: record the lessons' GPU figures on this machine's GPU.

Each part of notebooks/recorded.json that this GPU can run is replaced, and names this GPU. The
other parts stay as they are, with the name of their own GPU. Nothing is downloaded.

Lesson 04 draws a floor only for the parts from the same GPU as `transformers`, which has the
bandwidth. Lesson 13's lab has runs of its own, which a new recording does not change. The H100's
figures from vLLM were taken by this method, but with separate scripts.
"""

import argparse
import datetime
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gpu_servers

from shardlab import ShardlabError, lesson, serving
from shardlab.plumbing.paths import COURSE

RECORDED = COURSE / "notebooks/recorded.json"
LOGS = COURSE / "build/gpu-logs"
PARTS = ("transformers", "small_dense", "dense_and_experts", "repeated")


def machine(settings: lesson.Settings) -> dict[str, Any]:
    libraries = ("torch", "transformers", "bitsandbytes", "vllm")
    hardware = f"{settings.inventory.cores} cores of a {platform.machine()} processor"
    if settings.gpus:
        gpu = settings.gpus[0]
        hardware = f"One {gpu.name} with {gpu.total_gib:.1f} GiB, and {hardware}"
    return {
        "hardware": hardware,
        "date": datetime.date.today().isoformat(),
        "versions": {name: version(name) for name in libraries},
    }


def short_name(settings: lesson.Settings) -> str:
    """What the pictures call this device, such as "L40S"."""
    if not settings.gpus:
        return "CPU"
    return settings.gpus[0].name.removeprefix("NVIDIA ").removeprefix("AMD ")


def in_transformers(settings: lesson.Settings, is_tiny: bool, logs: Path) -> dict[str, Any]:
    """In a process of its own, so that vLLM gets all of the GPU afterwards."""
    script = Path(__file__).with_name("gpu_transformers.py")
    command = [sys.executable, str(script), settings.device, settings.dtype]
    printed = serving.run([*command, *["--tiny"] * is_tiny], log=logs / "transformers.log")
    return dict(json.loads(printed.splitlines()[-1]))


def save(recorded: dict[str, Any], output: Path) -> None:
    in_use = {recorded[part]["gpu"] for part in PARTS}
    machines = {name: facts for name, facts in recorded["machines"].items() if name in in_use}
    output.write_text(json.dumps(recorded | {"machines": machines}, indent=1) + "\n")


def record(
    settings: lesson.Settings, parts: list[str], is_tiny: bool, output: Path, logs: Path
) -> list[str]:
    """Save each part as soon as it is measured. Returns the parts that failed."""
    recorded = json.loads(RECORDED.read_text())
    name = short_name(settings)
    failed = []
    with tempfile.TemporaryDirectory(dir=logs) as folder:
        bench = gpu_servers.Bench(settings, is_tiny, Path(folder), logs)
        measurements: dict[str, Callable[[], dict[str, Any]]] = {
            "transformers": partial(in_transformers, settings, is_tiny, logs),
            "small_dense": bench.small_dense,
            "dense_and_experts": bench.dense_and_experts,
            "repeated": bench.repeated,
        }
        for part in parts:
            print(f"Measuring {part} on the {name}.", flush=True)
            kept = f"The figures of the {recorded[part]['gpu']} stay."
            try:
                recorded[part] = {"gpu": name} | measurements[part]()
            except gpu_servers.CannotRunHere as reason:
                print(f"{reason} {kept}")
                continue
            except ShardlabError as error:
                print(f"{error}\n{kept}", file=sys.stderr)
                failed.append(part)
                continue
            recorded["machines"][name] = machine(settings)
            save(recorded, output)
            print(f"Saved in {output}.")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--tiny",
        type=Path,
        metavar="FILE",
        help="only test the method, on any device, with tiny models; write the result to FILE",
    )
    arguments = parser.parse_args()

    os.environ["HF_HUB_OFFLINE"] = "1"
    settings = lesson.chosen_settings()
    if not (settings.gpus or arguments.tiny):
        parser.error(
            f"this needs a GPU. {settings.reasons[0]} To test the method, give --tiny FILE"
        )
    output = arguments.tiny or RECORDED
    logs = output.parent / LOGS.name if arguments.tiny else LOGS
    logs.mkdir(parents=True, exist_ok=True)
    failed = record(settings, arguments.parts, bool(arguments.tiny), output, logs)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
