"""How long each engine would take for a file, start included.

The time to read the weights from disk is the same for both engines, and is left out.
"""

from typing import NamedTuple

from shardlab.gpu_specs import GpuSpec
from shardlab.models.shape import Shape


class Work(NamedTuple):
    rows: float
    prompt_tokens: float  # of all rows, without the start that all prompts share
    new_tokens: float  # of all rows
    longest_answer: float
    has_labels: bool = False

    def divided(self, parts: float) -> "Work":
        return self._replace(
            rows=self.rows / parts,
            prompt_tokens=self.prompt_tokens / parts,
            new_tokens=self.new_tokens / parts,
        )

    def steps(self, rows_at_once: float) -> float:
        """The decode steps: those with a full batch, plus the longest answer's tokens."""
        return self.new_tokens / rows_at_once + self.longest_answer


class OnGpu(NamedTuple):
    start_s: float
    arithmetic_share: float  # of the data sheet's figure
    launch_s: float  # in each step, for Python to launch the kernels of one layer
    most_rows: int  # in a step, on average


# From 2,000 rows and a 7B model on one H100: transformers started in 11 s and worked for 63 s, and
# vLLM 85 s and 15 s. Without compiling, a server started in 40 s, of which 14 s were for a second
# process that we do not start. Its steps without CUDA graphs are taken as transformers' steps.
TRANSFORMERS_ON_GPU = OnGpu(start_s=11, arithmetic_share=0.21, launch_s=0.00075, most_rows=192)
VLLM_ON_GPU = OnGpu(start_s=85, arithmetic_share=0.53, launch_s=0, most_rows=1024)
QUICK_VLLM_ON_GPU = OnGpu(start_s=25, arithmetic_share=0.45, launch_s=0.00075, most_rows=1024)
_BANDWIDTH_SHARE = 0.88
_UNLISTED_GPU = (300, 900)  # TFLOP/s and GB/s of a middling card, for one that is not in our table


def on_gpus(
    work: Work, engine: OnGpu, shape: Shape, gpu: GpuSpec, tp: int, cache_tokens: float
) -> float:
    """Seconds for one replica. Of its GPUs, only the `tp` of one stage work at a time."""
    tflops, bandwidth_gb_s = gpu.tflops, gpu.bandwidth_gb_s
    if not (tflops and bandwidth_gb_s):
        tflops, bandwidth_gb_s = _UNLISTED_GPU
    tokens = work.prompt_tokens + work.new_tokens
    flops = 2 * shape.active_parameters * tokens
    arithmetic_s = flops / (tp * tflops * 1e12 * engine.arithmetic_share)
    reading_s = 2 * shape.parameters / (tp * bandwidth_gb_s * 1e9 * _BANDWIDTH_SHARE)
    step_s = max(reading_s, shape.layers * engine.launch_s)
    rows_in_cache = cache_tokens * work.rows / max(1, tokens)
    rows_at_once = max(1, min(engine.most_rows, rows_in_cache))
    return engine.start_s + arithmetic_s + work.steps(rows_at_once) * step_s


class OnCpu(NamedTuple):
    """Apart from the start, seconds of one core for a model of a billion parameters."""

    start_s: float
    prompt_token_s: float
    new_token_s: float
    step_s: float  # for each token of the longest answer
    label_s: float  # for reading one row's labels


# By the engine, and whether the numbers have 16 bits. Each is a least-squares fit to five kinds of
# file, with SmolLM2-135M on two cores. `make bench BENCH=batch_engines` checks them on others.
ON_CPU = {
    ("transformers", True): OnCpu(3, 0.0084, 0.0122, 0.36, 0.31),
    ("vllm", True): OnCpu(13, 0.0068, 0.0083, 0.20, 0.67),
    ("transformers", False): OnCpu(3, 0.0195, 0.0166, 0.97, 0.32),
    ("vllm", False): OnCpu(13, 0.0120, 0.0124, 0.21, 0.91),
}


def on_cpu(work: Work, engine: OnCpu, shape: Shape, cores: int) -> float:
    core_s = (
        work.prompt_tokens * engine.prompt_token_s
        + work.new_tokens * engine.new_token_s
        + work.longest_answer * engine.step_s
        + (work.rows * engine.label_s if work.has_labels else 0)
    )
    return engine.start_s + core_s * shape.active_parameters / 1e9 / cores
