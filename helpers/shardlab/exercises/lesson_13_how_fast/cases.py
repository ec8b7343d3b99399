"""The loads for which lesson 13's lab calls the learner's estimate."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from shardlab import memory


class Case(NamedTuple):
    """The arguments of the learner's function, in their order."""

    model: memory.Shape
    gpu: memory.GpuSpec
    efficiency: dict[str, float]
    users: int
    tokens_in: int
    tokens_out: int

    @property
    def cache_bytes(self) -> float:
        """Of all users, at the middle of their answers."""
        return self.users * (self.tokens_in + self.tokens_out / 2) * self.model.kv_bytes_per_token()

    def __str__(self) -> str:
        return (
            f"{self.model.name.split('/')[-1]} on one {self.gpu.name}, {self.users} at a time, "
            f"with {self.tokens_in:,} tokens in and {self.tokens_out:,} out"
        )


def recorded_runs() -> list[tuple[Case, float]]:
    """Each run, with the output tokens a second that it reached."""
    saved = tomllib.loads(Path(__file__).with_name("runs.toml").read_text(encoding="utf-8"))
    gpu = memory.gpu(saved["gpu"])
    runs = []
    for run in saved["runs"]:
        load = run["users"], run["tokens_in"], run["tokens_out"]
        case = Case(memory.describe(run["model"]), gpu, dict(saved["efficiency"]), *load)
        runs.append((case, run["tokens_per_s"]))
    return runs


def near_the_peaks(efficiency: dict[str, float]) -> list[Case]:
    """Loads without a recorded run, which are judged against the GPU's peak speeds.

    An estimate that ignores the GPU, the cache or decode's arithmetic exceeds a peak in one.
    """
    llama = memory.describe("Llama-3.1-8B")
    return [
        Case(llama, memory.gpu("L40S"), efficiency, 32, 200, 6000),
        Case(llama, memory.gpu("A100-80GB"), efficiency, 1000, 8, 64),
    ]
