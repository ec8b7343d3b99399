"""One line of a file for OpenAI's batch API, which has a prompt and settings of its own."""

from dataclasses import dataclass
from typing import Any

from shardlab.batch.notes import Notify
from shardlab.batch.options import Options
from shardlab.batch.read import row_settings
from shardlab.batch.request import Record, RowError

_IGNORED_SETTINGS = ("model", "stream", "stream_options", "user", "metadata", "store")


@dataclass(frozen=True)
class BatchLine:
    prompt: Any  # messages, or raw text
    settings: dict[str, Any]


def parse(record: Record, options: Options, notify: Notify) -> BatchLine:
    body = record["body"]
    url = record.get("url", "/completions")
    if not str(url).endswith("/completions"):
        raise RowError(f"Only /v1/chat/completions and /v1/completions are answered, not {url}.")
    if options.model and body.get("model", options.model) != options.model:
        notify("The rows name a model of their own. That name is ignored.")

    given = {name: value for name, value in body.items() if name not in _IGNORED_SETTINGS}
    settings = row_settings.checked(given)
    if settings.get("logprobs"):
        notify("The rows ask for logprobs, but only the text is kept. For labels, use --choices.")
    prompt = settings.pop("messages", None)
    if not prompt:
        prompt = settings.pop("prompt", None)
    return BatchLine(prompt, settings)
