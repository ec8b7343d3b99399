"""The usual wrong estimates of lesson 13's lab, which are known by the numbers that they give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from shardlab import memory
from shardlab.exercises.lesson_13_how_fast.cases import Case

_SAME = 0.02  # the relative difference within which two estimates count as the same
_AT_THE_PEAK = {"weights": 1.0, "arithmetic": 1.0, "cache": 1.0}


def _speed(
    case: Case,
    *,
    weights: float = 1,
    arithmetic: float = 1,
    decode: float = 1,
    cache: float = 1,
    prefill: float = 1,
    overlap: bool = True,
) -> float:
    """The lesson's estimate, with the time of each part multiplied by its keyword."""
    model, gpu, efficiency, users, tokens_in, tokens_out = case
    bandwidth = gpu.bandwidth_gb_s * 1e9
    weights_s = weights * 2 * model.parameters / (bandwidth * efficiency["weights"])
    token_s = arithmetic * 2 * model.parameters / (gpu.tflops * 1e12 * efficiency["arithmetic"])
    decode_s = decode * users * token_s
    step_s = max(weights_s, decode_s) if overlap else weights_s + decode_s
    step_s += cache * case.cache_bytes / (bandwidth * efficiency["cache"])
    round_s = prefill * users * tokens_in * token_s + tokens_out * step_s
    return users * tokens_out / round_s


def _with_peaks(case: Case, *, bandwidth: float = 1, arithmetic: float = 1) -> Case:
    gpu = replace(
        case.gpu,
        bandwidth_gb_s=bandwidth * case.gpu.bandwidth_gb_s,
        tflops=arithmetic * case.gpu.tflops,
    )
    return case._replace(gpu=gpu)


def _cache_of(tokens: int, case: Case) -> float:
    """A cache of that many tokens for each user, as a multiple of the right one."""
    return tokens / (case.tokens_in + case.tokens_out / 2)


# The question for each mistake, and the estimate with that mistake.
_MISTAKES: dict[str, Callable[[Case], float]] = {
    "That is tokens in a millisecond. Are all your times in seconds?": (
        lambda case: _speed(case) / 1000
    ),
    "That is 1,000 times too much. Are all your times in seconds?": (
        lambda case: _speed(case) * 1000
    ),
    "That is the seconds for one token. How many tokens does one second give?": (
        lambda case: 1 / _speed(case)
    ),
    "That is the seconds of a round. How many tokens does a round write?": (
        lambda case: case.users * case.tokens_out / _speed(case)
    ),
    "That is requests a second. How many tokens does each answer have?": (
        lambda case: _speed(case) / case.tokens_out
    ),
    "That is the speed that one user sees. How many users get a token in each step?": (
        lambda case: _speed(case) / case.users
    ),
    "That counts the prompts' tokens too. Which tokens does the throughput count?": (
        lambda case: _speed(case) * (case.tokens_in + case.tokens_out) / case.tokens_out
    ),
    "The bandwidth is in GB a second. How many bytes are in a GB?": (
        lambda case: _speed(_with_peaks(case, bandwidth=1e-9))
    ),
    "The peaks are in TFLOPS and in GB a second. What are they in operations and in bytes?": (
        lambda case: _speed(_with_peaks(case, arithmetic=1e-12))
    ),
    "You count a TFLOPS as 1e9 operations a second. Which power of ten is tera?": (
        lambda case: _speed(_with_peaks(case, arithmetic=1e-3))
    ),
    "That is the speed at the data sheet's peaks. Where does `efficiency` belong?": (
        lambda case: _speed(case._replace(efficiency=_AT_THE_PEAK))
    ),
    "Your efficiencies make the GPU faster than its peaks. Do they multiply a speed, or a time?": (
        lambda case: _speed(
            case._replace(efficiency={work: 1 / value for work, value in case.efficiency.items()})
        )
    ),
    "That is the speed of Llama-3.1-8B. Does your function use `llama` in place of `model`?": (
        lambda case: _speed(case._replace(model=memory.describe("Llama-3.1-8B")))
    ),
    "That is the speed of an H100. Does your function use `card` in place of `gpu`?": (
        lambda case: _speed(case._replace(gpu=memory.gpu("H100")))
    ),
    "Your weights take 8 times too long. Is the bandwidth in bits, or in bytes?": (
        lambda case: _speed(case, weights=8)
    ),
    "Your weights take half of their time. How many bytes does a 16-bit parameter have?": (
        lambda case: _speed(case, weights=0.5)
    ),
    "You read the weights once for each user. How often does one step read them?": (
        lambda case: _speed(case, weights=case.users)
    ),
    "Your arithmetic takes half of its time. How many operations does a parameter need?": (
        lambda case: _speed(case, arithmetic=0.5)
    ),
    "You add a step's arithmetic to the reading of its weights. Does a GPU do them in turn?": (
        lambda case: _speed(case, overlap=False)
    ),
    "Your step has no arithmetic. What limits a step above the ridge point?": (
        lambda case: _speed(case, decode=0)
    ),
    "The KV cache is missing. What does a step read besides the weights?": (
        lambda case: _speed(case, cache=0)
    ),
    "You read only one user's KV cache. Whose caches does a step read?": (
        lambda case: _speed(case, cache=1 / case.users)
    ),
    "Your cache holds only the prompt. How large is it at the middle of the answer?": (
        lambda case: _speed(case, cache=_cache_of(case.tokens_in, case))
    ),
    "Your cache has its final size in every step. How large is it at the middle of the answer?": (
        lambda case: _speed(case, cache=_cache_of(case.tokens_in + case.tokens_out, case))
    ),
    "Prefill is missing. What must the server do before an answer's first token?": (
        lambda case: _speed(case, prefill=0)
    ),
    "You count the prefill of only one prompt. How many prompts does a round have?": (
        lambda case: _speed(case, prefill=1 / case.users)
    ),
    "You count prefill in every step. How often is a prompt read?": (
        lambda case: _speed(case, prefill=case.tokens_out)
    ),
}


def question_for(cases: Sequence[Case], estimates: Sequence[float]) -> str | None:
    """The question for the one mistake that gives all these estimates, if there is one."""
    for question, mistaken in _MISTAKES.items():
        pairs = zip(map(mistaken, cases), estimates, strict=True)
        if all(math.isclose(ours, theirs, rel_tol=_SAME) for ours, theirs in pairs):
            return question
    return None
