"""Fit the constants of the planner's speed estimate, and validate them one source at a time.

    python -m shardlab_dev.fit_speed RUNS.json MODEL_FOLDERS...

docs/development.md describes the file of runs.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardlab import memory, models
from shardlab.memory import workloads
from shardlab.memory.fit import evaluate
from shardlab.memory.inputs.load import Load
from shardlab.memory.speed import estimate, timing
from shardlab.memory.speed.timing import Constants
from shardlab.memory.speed.work import Work
from shardlab.vllm import engine_options

Numbers = NDArray[np.float64]

START = Constants(0.8, 0.8, 0.5, 0.5, 0.5, 0.8, 50, 10, 10)
RANGE_HOLDS = 0.85
_STEPS = 60
_NUDGE = 1e-4
_SMALL_ERROR = 0.1  # above this, an error counts by its size and not by its square
_SOURCE_POWER = 0.5  # a source of n runs counts as the square root of n


@dataclass(frozen=True)
class Run:
    source: str
    work: Work
    tokens_per_s: float | None
    tpot_ms: float | None  # compared only where the throughput is not published

    def log_ratio(self, constants: Constants) -> float:
        """Above 0 if the estimate is faster than the run."""
        speed = timing.of(self.work, constants)
        if self.tokens_per_s:
            return math.log(speed.tokens_per_s / self.tokens_per_s)
        assert self.tpot_ms
        return math.log(self.tpot_ms / (1000 * speed.tpot_s))


def _run(record: dict[str, Any], folders: Sequence[Path]) -> Run:
    model = next(
        folder / record["model"] for folder in folders if (folder / record["model"]).is_dir()
    )
    load = Load(record["input_tokens"], record["output_tokens"], record["concurrency"])
    options = engine_options.options_from_user(
        max_model_len=load.tokens,
        quantization=record["quantization"],
        kv_cache_dtype=record["kv_cache_dtype"] or "auto",
        expert_parallel=record["expert_parallel"],
    )
    tp, pp = record["tp"], record["pp"]
    gpus_per_node = tp * pp // (record["nodes"] or 1)
    gpu = memory.gpu(record["gpu"])
    workload = workloads.workload(models.resolve(model), gpu, options, gpus_per_node)
    assert isinstance(workload, workloads.Counted)
    work = estimate(evaluate(workload, tp, pp), load).work
    observed = record["observed"]
    return Run(record["group"], work, observed["output_tokens_per_s"], observed["tpot_ms"])


def read_runs(path: Path, folders: Sequence[Path]) -> list[Run]:
    return [_run(record, folders) for record in json.loads(path.read_text()) if record["scored"]]


def _least_squares(errors: Callable[[Numbers], Numbers], start: Numbers) -> Numbers:
    """The Levenberg-Marquardt method."""
    point, damping = start, 1.0
    unit = np.eye(len(point))
    for _ in range(_STEPS):
        here = errors(point)
        slopes = np.stack([(errors(point + _NUDGE * axis) - here) / _NUDGE for axis in unit], 1)
        trial = point - np.linalg.solve(slopes.T @ slopes + damping * unit, slopes.T @ here)
        if np.sum(errors(trial) ** 2) < np.sum(here**2):
            point, damping = trial, damping / 3
        else:
            damping *= 5
    return point


def fit(runs: Sequence[Run]) -> Constants:
    sizes = Counter(run.source for run in runs)
    weights = np.array([sizes[run.source] ** (_SOURCE_POWER - 1) for run in runs])

    def errors(logarithms: Numbers) -> Numbers:
        constants = Constants(*np.exp(logarithms).tolist())
        ratios = np.array([run.log_ratio(constants) for run in runs])
        return np.asarray(ratios * np.sqrt(weights / np.hypot(ratios, _SMALL_ERROR)))

    return Constants(*np.exp(_least_squares(errors, np.log(START))).tolist())


def ratios_if_unseen(runs: Sequence[Run]) -> dict[str, Numbers]:
    """For each source, the estimate over the run, with constants from the other sources alone."""
    ratios = {}
    for source in sorted({run.source for run in runs}):
        constants = fit([run for run in runs if run.source != source])
        ratios[source] = np.exp([run.log_ratio(constants) for run in runs if run.source == source])
    return ratios


def likely_range(ratios: Numbers) -> tuple[float, float]:
    outside = (1 - RANGE_HOLDS) / 2
    low, high = np.quantile(1 / ratios, [outside, 1 - outside])
    return float(low), float(high)


def slowest_well_known(runs: Sequence[Run], fitted: Numbers, unseen: dict[str, Numbers]) -> float:
    """The low end of the narrow range. It holds each run that the wide range holds."""
    by_source = sorted(range(len(runs)), key=lambda index: runs[index].source)
    if_unseen = dict(zip(by_source, np.concatenate(list(unseen.values())), strict=True))
    known = [index for index, run in enumerate(runs) if run.work.is_well_known]
    slowest = min(1 / max(fitted[index], if_unseen[index]) for index in known)
    return math.floor(100 * float(slowest)) / 100


def median_error(ratios: Numbers) -> float:
    return float(np.median(abs(ratios - 1)))


def _row(name: str, fitted: Numbers, unseen: Numbers) -> str:
    within = np.mean((unseen >= 0.5) & (unseen <= 2))
    errors = f"{median_error(fitted):.0%} | {median_error(unseen):.0%}"
    return f"| {name} | {len(unseen)} | {errors} | {within:.0%} |"


def main(path: Path, *folders: Path) -> None:
    runs = read_runs(path, folders)
    constants = fit(runs)
    for name, value in constants._asdict().items():
        print(f"{name}={value:.2g},")
    fitted = np.exp([run.log_ratio(constants) for run in runs])
    sources = np.array([run.source for run in runs])
    unseen = ratios_if_unseen(runs)
    all_unseen = np.concatenate(list(unseen.values()))
    print("RANGE = ({:.2f}, {:.2f})".format(*likely_range(all_unseen)))
    print(f"NARROW_RANGE = ({slowest_well_known(runs, fitted, unseen)}, RANGE[1])")
    print("| Source | Runs | Median error | The same, left out | Within 2 times, left out |")
    for source, ratios in unseen.items():
        print(_row(source, fitted[sources == source], ratios))
    print(_row("All", fitted, all_unseen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
