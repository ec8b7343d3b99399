"""One line of a file for OpenAI's batch API, which has a prompt and settings of its own."""

from dataclasses import dataclass
from typing import Any

from ._options import Options, sampling_problem
from ._request import Notify, Record, RowError

_IGNORED_SETTINGS = ("model", "stream", "stream_options", "user", "metadata", "store")


@dataclass(frozen=True)
class BatchLine:
    prompt: Any  # messages, or raw text
    settings: dict[str, Any]


def _settings(body: Record) -> dict[str, Any]:
    """The line's settings, in the form that all engines take."""
    settings = {}
    for name, value in body.items():
        if value is not None and name not in _IGNORED_SETTINGS:
            settings[name] = value
    if settings.pop("n", 1) != 1:
        raise RowError("Each row gets one answer, so n must be 1. For more, use --samples.")
    if "max_completion_tokens" in settings:
        settings["max_tokens"] = settings.pop("max_completion_tokens")
    if isinstance(settings.get("stop"), str):
        settings["stop"] = [settings["stop"]]
    if settings.get("top_k") == -1:  # vLLM's value for no limit
        del settings["top_k"]
    return settings


def parse(record: Record, options: Options, notify: Notify) -> BatchLine:
    body = record["body"]
    url = record.get("url", "/completions")
    if not str(url).endswith("/completions"):
        raise RowError(f"Only /v1/chat/completions and /v1/completions are answered, not {url}.")
    if options.model and body.get("model", options.model) != options.model:
        notify(f"The rows name a model of their own, but {options.model} answers them.")

    settings = _settings(body)
    if settings.get("logprobs"):
        notify("The rows ask for logprobs, but only the text is kept. For labels, use --choices.")
    prompt = settings.pop("messages", None)
    if not prompt:
        prompt = settings.pop("prompt", None)
    problem = sampling_problem(settings)
    if problem:
        raise RowError(problem)
    return BatchLine(prompt, settings)
