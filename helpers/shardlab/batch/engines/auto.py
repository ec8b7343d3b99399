"""--engine auto: the engine that can do the work here, and will finish it first."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardlab import InputError
from shardlab.batch import tokenizing
from shardlab.batch.engines import layout, time_estimate
from shardlab.batch.engines.time_estimate import Work
from shardlab.batch.options import Options
from shardlab.batch.progress.pace import duration_text
from shardlab.batch.task import Task
from shardlab.hardware import Inventory
from shardlab.memory import workloads
from shardlab.models import Model
from shardlab.models.shape import Shape

BYTES_PER_TOKEN = 4
# An answer is expected to take this share of a generous limit, and all of a limit up to 100 tokens.
_SHARE_OF_THE_LIMIT = 0.25
_USUAL_ANSWER_TOKENS = 100
_NAMES = {"transformers": "transformers", "vllm": "vLLM"}


class Needs(NamedTuple):
    """What the rows of one shard ask of an engine."""

    whole: Work  # of the whole file, so that a pilot gets the engine of the run that follows it
    own_settings: frozenset[str] = frozenset()


def needs_of(task: Task) -> Needs:
    sizes = task.rows.sizes
    options = task.options
    rows = max(1, sizes.rows)
    own_tokens = (sizes.prompt_bytes / rows - len(sizes.shared_start)) / BYTES_PER_TOKEN
    writes_text = not options.labels or options.thinking == "on"
    limit = sizes.new_tokens / rows if writes_text else 1
    answer_tokens = min(limit, max(_USUAL_ANSWER_TOKENS, _SHARE_OF_THE_LIMIT * limit))
    asked = rows * task.samples / task.shards
    whole = Work(asked, asked * own_tokens, asked * answer_tokens, limit, bool(options.labels))
    return Needs(whole, frozenset(sizes.own_settings))


class Choice(NamedTuple):
    engine: str
    reason: str = ""
    is_for_speed: bool = False


@dataclass(frozen=True)
class Situation:
    options: Options
    model: Model
    needs: Needs
    look_at_machine: Callable[[], Inventory]  # slow where there are GPUs, and not always needed

    @functools.cached_property
    def machine(self) -> Inventory:
        return self.look_at_machine()

    @functools.cached_property
    def shape(self) -> Shape | None:
        try:
            return self.model.shape
        except InputError:
            return None

    def _placed(self, engine: str) -> layout.Placement:
        return layout.place(replace(self.options, engine=engine), self.model, self.machine)

    def _seconds(self, placement: layout.Placement, work: Work) -> float:
        assert self.shape
        first = placement.replicas[0]
        work = work.divided(len(placement.replicas))
        if not first.gpus:
            on_cpu = time_estimate.ON_CPU[first.engine, first.dtype != "float32"]
            cores = max(1, self.machine.cores // len(placement.replicas))
            return time_estimate.on_cpu(work, on_cpu, self.shape, cores)
        on_gpu = time_estimate.TRANSFORMERS_ON_GPU
        if first.engine == "vllm":
            on_gpu = (
                time_estimate.QUICK_VLLM_ON_GPU if placement.is_quick else time_estimate.VLLM_ON_GPU
            )
        gpu = next(one for one in self.machine.gpus if one.id == first.gpus[0])
        cache_tokens = placement.plan.kv_tokens if placement.plan else math.inf
        spec = workloads.installed_gpu(gpu)
        return time_estimate.on_gpus(work, on_gpu, self.shape, spec, first.tp, cache_tokens)

    def _best(self, engine: str, work: Work) -> layout.Placement:
        """On GPUs, vLLM may leave out the parts of its start that this work cannot pay back."""
        usual = self._placed(engine)
        is_settled = {"enforce_eager", "compilation_config"} & set(
            self.options.engine_options or ()
        )
        if engine != "vllm" or not usual.replicas[0].gpus or is_settled or not self.shape:
            return usual
        return min(usual, usual.quick(), key=lambda placement: self._seconds(placement, work))

    def seconds(self, engine: str) -> float:
        """For the whole file."""
        return self._seconds(self._best(engine, self.needs.whole), self.needs.whole)

    def placement(self, engine: str, rows_to_do: int | None = None) -> layout.Placement:
        """A pilot measures the speed of the whole file's run, so it starts in the same way."""
        work = self.needs.whole
        if rows_to_do and not self.options.pilot:
            work = work.divided(work.rows / rows_to_do)
        return self._best(engine, work)

    def obstacle_to_vllm(self) -> str | None:
        device = "cuda" if self.machine.gpus else "cpu"
        if device not in self.machine.vllm_builds:
            return f"no vLLM for the {'GPU' if self.machine.gpus else 'CPU'} is installed"
        if not self.shape or not self.shape.is_of_known_family:
            return "vLLM may not know this kind of model"
        method = self.shape.quantization.get("quant_method")
        if method == "bitsandbytes" or (method and device == "cpu"):
            return "vLLM may not load this checkpoint's format here"
        try:
            self._placed("vllm")
        except InputError:
            return "vLLM could not start with this model here"
        return None


def _by_speed(situation: Situation) -> Choice:
    seconds = {engine: situation.seconds(engine) for engine in _NAMES}
    faster, slower = sorted(seconds, key=seconds.__getitem__)
    reason = (
        f"The engine is {_NAMES[faster]}, which should finish first. A rough estimate for the "
        f"whole file is {duration_text(seconds[faster])}, against "
        f"{duration_text(seconds[slower])} with {_NAMES[slower]}."
    )
    return Choice(faster, reason, is_for_speed=True)


def choose(situation: Situation, begun_with: str | None) -> Choice:
    """`begun_with` is the engine of the run that this one continues."""
    options = situation.options
    if options.engine != "auto":
        return Choice(options.engine)
    needed = options.needed_engine()
    if needed:
        engine, flag = needed
        return Choice(engine, f"The engine is {_NAMES[engine]}, which {flag} needs.")
    if begun_with:
        return Choice(begun_with, f"The engine is {_NAMES[begun_with]}, with which this run began.")
    obstacle = situation.obstacle_to_vllm()
    if obstacle:
        return Choice("transformers", f"The engine is transformers, because {obstacle}.")
    only_in_vllm = sorted(situation.needs.own_settings & tokenizing.ONLY_IN_VLLM)
    if only_in_vllm:
        return Choice("vllm", f"The engine is vLLM, which the rows' {only_in_vllm[0]} needs.")
    assert situation.shape
    if situation.shape.quantization:
        reason = "The engine is vLLM, which has fast kernels for quantized checkpoints."
        return Choice("vllm", reason, is_for_speed=True)
    return _by_speed(situation)
