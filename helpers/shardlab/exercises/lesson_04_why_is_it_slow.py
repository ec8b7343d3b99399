"""The checks of lesson 04: Why is it slow, and why is one GPU busy?"""

import random
import tempfile
from dataclasses import dataclass
from typing import Any

from shardlab import InputError, hub, lesson
from shardlab.exercises.answers import parts
from shardlab.exercises.exercise import Exercise
from shardlab.exercises.runners import shell
from shardlab.exercises.verdicts import NotYet
from shardlab.plumbing import quiet

EXERCISES = {
    "floor-ms": Exercise(
        right=39.5 / 300 * 1000,
        praise=(
            "132 ms, so 7.6 tokens a second at best. "
            "The GPUs take turns, and their bandwidths do not add up."
        ),
        mistakes=[
            (
                39.5 / 1200 * 1000,
                "That would need all four to read at once. In a layer split, they take turns.",
            ),
            (39.5 / 300, "That is in seconds."),
            (300 / 39.5, "That is tokens per second. How long does one take?"),
            (4 * 39.5 / 300 * 1000, "Each GPU reads only its quarter of the weights."),
        ],
        hint="Every byte is read once for each token, by one GPU at a time.",
        tolerance=0.02,
    ),
    "empty-cache": Exercise(
        right=30.5,
        praise=(
            "The live tensors and the context stay. "
            "To free more, delete the tensors or end the process."
        ),
        mistakes=[
            (30, "nvidia-smi also counts the CUDA context, which only ending the process frees."),
            (0.5, "empty_cache never frees a tensor that is still in use."),
            (0, "empty_cache never frees a tensor that is still in use."),
            (38.5, "The 8 GiB that are reserved but not allocated are given back."),
        ],
        hint=(
            "empty_cache gives back what is reserved but not allocated. "
            "What else does nvidia-smi count?"
        ),
    ),
}


# The lab: a model that is slow in a way not shown. Name the causes, and cure them.

LAB = "slow-model"
# Each cause, and the question for a learner who has missed it.
CAUSES = {
    "cache off": "Does a decode step take as long as the prefill? Is use_cache exactly False?",
    "offloaded": "Where are the layers? Which attribute shows that?",
    "wrong dtype": "What is the model's dtype, and which one did lesson.start() choose here?",
}
# What the check has seen if a cause is not cured, and its question then.
_NOT_CURED = {
    "cache off": (
        "Each decode step reads all earlier tokens again. "
        "What is use_cache in `generation_config`, which `generate` follows?"
    ),
    "offloaded": (
        "Some weights are still not on this machine's device. Only loading the model again moves "
        "them. Which device_map keeps all layers there?"
    ),
    "wrong dtype": CAUSES["wrong dtype"],
}
_PROMPT_TOKENS = 8
_FINE_TUNING = 1.25  # the factor on one vector, by which the colleague's model is recognised


@dataclass(frozen=True)
class _Puzzle:
    causes: frozenset[str]
    norm: float  # of the changed vector
    folder: tempfile.TemporaryDirectory[str]  # removed with this object, or when the kernel ends


_puzzles: list[_Puzzle] = []  # the latest, if there is one


def _save_checkpoint(causes: frozenset[str], folder: str) -> tuple[float, int]:
    """Returns the norm of the changed vector, and the bytes of the weights."""
    from transformers import AutoModelForCausalLM

    settings = lesson.chosen_settings()
    dtype = settings.dtype
    if "wrong dtype" in causes:
        dtype = "bfloat16" if dtype == "float32" else "float32"
    model = AutoModelForCausalLM.from_pretrained(hub.fetch(hub.SMALL_MODEL), dtype=dtype)
    model.model.norm.weight.data *= _FINE_TUNING
    if "cache off" in causes:
        model.config.use_cache = False
        model.generation_config.use_cache = False
    model.save_pretrained(folder)
    return model.model.norm.weight.float().norm().item(), model.get_memory_footprint()


def _with_causes(causes: frozenset[str]) -> Any:
    from transformers import AutoModelForCausalLM

    device = lesson.chosen_settings().device
    while _puzzles:
        _puzzles.pop().folder.cleanup()
    folder = shell.temporary_folder("checkpoint-")
    norm, weight_bytes = _save_checkpoint(causes, folder.name)
    _puzzles.append(_Puzzle(causes, norm, folder))

    options: dict[str, Any] = {"device_map": device}
    if "offloaded" in causes:
        half = weight_bytes // 2
        limits = {0: half, "cpu": weight_bytes} if device == "cuda" else {"cpu": half}
        options = {"device_map": "auto", "max_memory": limits, "offload_folder": folder.name}
    with quiet.without_warnings("accelerate"):  # its warning would name one of the causes
        return AutoModelForCausalLM.from_pretrained(folder.name, **options)


def slow_model() -> Any:
    """The case for lesson 04's lab: a colleague's fine-tuned model, which is slow.

    Each call chooses one or two causes at random. `check("slow-model", ...)` judges the latest.

    Returns:
        The loaded transformers model. Its checkpoint is a temporary folder inside `logs`.
    """
    return _with_causes(frozenset(random.sample(list(CAUSES), random.choice((1, 2)))))


def _check_names(named: object, puzzle: _Puzzle) -> None:
    if isinstance(named, str):
        named = named.split(",")
    if not isinstance(named, list | tuple | set):
        raise NotYet(f"`causes` must be a list. Which of these apply: {', '.join(CAUSES)}?")
    names = {str(name).strip().lower() for name in named}
    unknown = names - CAUSES.keys()
    if unknown:
        raise NotYet(f"The check does not know {min(unknown)!r}. Is it one of {', '.join(CAUSES)}?")
    wrong = names - puzzle.causes
    if wrong:
        raise NotYet(f"{min(wrong)!r} is not a cause here. {CAUSES[min(wrong)]}")
    missed = puzzle.causes - names
    if missed:
        raise NotYet(f"There is a cause that you have not named. {CAUSES[min(missed)]}")


def _reads_one_token_a_step(model: Any) -> bool:
    import torch

    widths = []

    def watch(_module: Any, arguments: Any) -> None:
        widths.append(arguments[0].shape[1])

    prompt = torch.ones(1, _PROMPT_TOKENS, dtype=torch.long, device=model.device)
    with model.get_input_embeddings().register_forward_pre_hook(watch):
        model.generate(prompt, attention_mask=prompt, max_new_tokens=2, min_new_tokens=2)
    return bool(widths[-1] == 1)


def _remaining_cause(model: Any) -> str | None:
    settings = lesson.chosen_settings()
    if {parameter.device.type for parameter in model.parameters()} != {settings.device}:
        return "offloaded"
    if str(model.dtype) != f"torch.{settings.dtype}":
        return "wrong dtype"
    if not _reads_one_token_a_step(model):
        return "cache off"
    return None


def judge_lab(answer: object) -> str:
    named, model = parts(answer, "causes", "cured")
    if not _puzzles:
        raise InputError("There is no slow model yet. Run the cell that calls slow_model().")
    puzzle = _puzzles[-1]
    _check_names(named, puzzle)
    if not hasattr(model, "generate"):
        raise NotYet(f"`cured` is a {type(model).__name__}. Where is the cured model?")
    cause = _remaining_cause(model)
    if cause:
        raise NotYet(
            f"Your names are right, but your model still shows {cause!r}. {_NOT_CURED[cause]}"
        )
    if abs(model.model.norm.weight.float().norm().item() / puzzle.norm - 1) > 0.05:
        raise NotYet(
            "This model is quick, but it lacks your colleague's fine-tuning. "
            "From which folder was the slow one loaded?"
        )
    return f"You found and cured: {', '.join(sorted(puzzle.causes))}."
