"""A plan."""

from dataclasses import dataclass

from shardlab.memory.load import Load
from shardlab.memory.text import report


@dataclass(frozen=True)
class Estimate:
    """What stands behind a plan's speed."""

    load: Load
    total_tokens_per_s: float  # of all replicas
    requests_in_flight: float  # in one replica
    held_back_by: str | None  # why a replica takes no more, unless no more are sent
    prefill_ms: float  # of one prompt, without any wait in the queue
    tpot_parts_ms: dict[str, float]
    limited_by: str  # the largest part of a request's time
    extrapolated: tuple[str, ...]  # what this plan has, and the fitted runs lack


@dataclass(frozen=True)
class Ranked:
    """A layout that fits on the plan's GPUs."""

    tp: int
    pp: int
    replicas: int
    expert_parallel: bool
    total_tokens_per_s: float  # under the plan's load
    one_user_tokens_per_s: float
    extrapolated: bool


@dataclass(frozen=True)
class Plan:
    """A calculated plan. Printing it gives the table of `shardlab plan`."""

    model: str
    gpu: str
    engine: str
    precision: str
    verdict: str  # fits, tight, cache-too-small, does-not-fit or cache-not-counted
    tp: int
    pp: int
    replicas: int  # copies of the TP x PP engine; all the figures below are for one of them
    nodes: int
    max_model_len: int
    gpu_memory_gib: float
    budget_gib_per_gpu: float  # what the engine may use
    weights_gib: float  # the whole model, counted once
    weights_gib_per_gpu: float  # this and the next four are for the fullest GPU
    overhead_gib_per_gpu: float
    overhead_parts_gib: dict[str, float]
    cache_gib_per_gpu: float  # what is left, negative when nothing is
    request_gib_per_gpu: float  # what one request of max_model_len takes
    kv_tokens: int  # the whole engine, as that version of vLLM would log it
    requests: float  # of max_model_len, at the same time
    ceiling_tokens_per_s: float  # for one request, from memory bandwidth alone
    parameters: int
    active_parameters: int  # in a mixture of experts, those that one token passes; otherwise all
    expert_parallel: bool  # each GPU holds whole experts
    max_num_seqs: int | None  # the most requests in one step, unless that is left to vLLM
    can_start: bool = False  # it fits, and we know of nothing else that stops the engine
    notes: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()  # single changes that would make it fit
    command: str | None = None  # the line that starts it, if this plan can start
    flags: tuple[str, ...] = ()  # for vLLM, apart from the model and the layout
    longest_context: int = 0  # max_model_len if that fits, else the longest that does, else 0
    obstacles: tuple[str, ...] = ()  # the first notes: what stops the engine, apart from memory
    # These need the lengths of prompts and answers, and room for one request.
    output_tokens_per_s: float | None = None  # of one replica, with the time for prefill
    output_tokens_per_s_range: tuple[float, float] | None = None
    tpot_ms: float | None = None
    gpu_hours: float | None = None  # for the rows, on all GPUs, without the start
    gpu_hours_range: tuple[float, float] | None = None
    # These also need the rows and a site.
    cost: float | None = None  # without the start, and with any idle GPUs that are charged
    cost_range: tuple[float, float] | None = None
    cost_unit: str | None = None
    jobs: int | None = None  # one after another or as an array, each with its own start
    job_minutes: float | None = None  # the site's time limit
    estimate: Estimate | None = None
    ranking: tuple[Ranked, ...] = ()  # the best for the load comes first

    def __str__(self) -> str:
        return report(self)
