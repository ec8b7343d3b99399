"""A run's record, in words for the methods section of a paper."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from shardlab.batch.progress.run_identity import NO_FLAGS, Identity

_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "samples", "thinking")


@dataclass(frozen=True)
class Methods:
    """What answered, and under which settings. None stands for what could not be found out."""

    model: str | None
    served_name: str | None  # under which a server was asked
    revision: str | None  # the commit on the Hub
    weights_digest: str | None  # of a model that is a folder
    software: tuple[str, ...]  # each engine that has answered, with its version
    number_type: str | None
    weight_format: str | None  # None also for weights that are not quantized
    engine_settings: str | None
    settings: dict[str, Any]
    labels: tuple[str, ...]
    counts_usual_spellings: bool
    has_schema: bool
    row_settings: tuple[str, ...]  # the names of those that some rows have for themselves
    has_neutral_defaults: bool
    unrecorded_answers: int  # saved before the run's details were

    def _on_model(self) -> str:
        if self.revision:
            version = f"revision {self.revision}"
        elif self.weights_digest:
            version = f"a local folder, with the digest {self.weights_digest[:12]}"
        else:
            version = "revision not known"
        software = " and ".join(self.software) or "software that is not known"
        numbers = f"in {self.number_type}" if self.number_type else "number type not known"
        if self.weight_format:
            numbers += f", with {self.weight_format} weights"
        if self.engine_settings:
            numbers += f", and with {self.engine_settings}"
        model = self.model or "a local model"
        return f"The model was {model} ({version}), run by {software} ({numbers})."

    def _on_sampling(self) -> str:
        settings = self.settings
        if not settings["temperature"]:
            return "greedily (temperature 0)"
        text = f"by sampling, with temperature {settings['temperature']:g}"
        if "top_p" in settings:
            text += f", top-p {settings['top_p']:g}"
        if settings.get("top_k"):
            text += f", top-k {settings['top_k']}"
        if "seed" not in settings:
            return f"{text} and no fixed seed"
        if "samples" in settings:
            text += f", {settings['samples']} samples for each row"
        return f"{text} and seeds counted from {settings['seed']}"

    def _on_labels(self) -> str:
        labels = ", ".join(f'"{label}"' for label in self.labels)
        spellings = "its usual spellings (upper and lower case, and a leading space)"
        if not self.counts_usual_spellings:
            spellings = "only that exact spelling"
        return (
            f"Each row got one of the labels {labels}, chosen {self._on_sampling()} from the "
            f"model's probabilities. A label's probability counted {spellings}."
        )

    def _on_text(self) -> str:
        text = (
            f"Answers were generated {self._on_sampling()}, "
            f"with at most {self.settings['max_tokens']:,} new tokens"
        )
        if "stop" in self.settings:
            text += f", ending at {' or '.join(map(repr, self.settings['stop']))}"
        if self.has_schema:
            text += ", and constrained by a JSON schema"
        if self.has_neutral_defaults:
            return f"{text}. The checkpoint's own sampling defaults and penalties were not used."
        return f"{text}. All other sampling settings were the server's defaults."

    def _not_recorded(self) -> str:
        if self.served_name:
            return f"it is known only that a server gave them under the name {self.served_name}"
        return "the software and the number type were not recorded"

    def __str__(self) -> str:
        sentences = [self._on_model(), self._on_labels() if self.labels else self._on_text()]
        if "thinking" in self.settings:
            sentences.append(f"Thinking was switched {self.settings['thinking']}.")
        if self.row_settings:
            names = ", ".join(self.row_settings)
            sentences.append(f"Rows with their own {names} used those values instead.")
        if self.unrecorded_answers:
            sentences.append(
                f"For the first {self.unrecorded_answers:,} answers, {self._not_recorded()}."
            )
        return " ".join(sentences)


def of(run: Identity, row_settings: Collection[str]) -> Methods:
    is_server = run["engine"] == "server"
    options = run.get("engine_options") or {}
    engine_settings = ", ".join(f"{name}={value}" for name, value in options.items())
    flags = run.get("server_flags")
    return Methods(
        model=run.get("model_name") or (run["model"] if is_server else None),
        served_name=run["model"] if is_server else None,
        revision=run.get("revision"),
        weights_digest=run.get("weights") if is_server else run["model"],
        software=tuple(run.get("software", ())),
        number_type=run.get("number_type"),
        weight_format=run.get("weight_format"),
        engine_settings=engine_settings or (None if flags == NO_FLAGS else flags),
        settings={name: run[name] for name in _SETTINGS if name in run},
        labels=tuple(run.get("choices", ())),
        counts_usual_spellings=run.get("label_spellings") == "usual",
        has_schema="response_format" in run,
        row_settings=tuple(sorted(row_settings)),
        has_neutral_defaults=not is_server or run.get("sampling_defaults") == "neutral",
        unrecorded_answers=run.get("unrecorded_answers", 0),
    )
