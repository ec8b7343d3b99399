"""The options of a batch, checked before anything slow.

Each field is both a flag of `shardlab batch` and a keyword of `batch.run`, with its help.
"""

import csv
import functools
import inspect
import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, TypeVar

from shardlab import InputError
from shardlab.batch import validation
from shardlab.plumbing import paths
from shardlab.plumbing.options import (
    REPEATED,
    Option,
    Pp,
    Revision,
    Tp,
    check_counts,
    flag,
    options_in,
    tokens,
)
from shardlab.vllm import engine_options

QUANTIZATIONS = {"transformers": ("nf4", "int8"), "vllm": ("fp8",)}
# These only make the prompts. So if the prompts are the same, a resumed run may change these.
PROMPT_OPTIONS = ("column", "template", "system", "system_column", "raw", "row_settings")
MOST_CONCURRENCY = 1024
MOST_CHOICES = 1000
MOST_SAMPLES = 1000
LONGEST_TIMEOUT_S = 10**9  # as good as none, and the most that every socket accepts
_HOW_TO_WRITE_LABELS = (
    "Give each label once, and put one that has a comma in double quotes, "
    "inside single ones for the shell: --choices 'price,\"staff, service\",other'"
)
_ABOVE_ZERO = (
    "max_new_tokens",
    "max_model_len",
    "batch_tokens",
    "limit",
    "pilot",
    "samples",
    "concurrency",
    "timeout",
)
_VLLM_ONLY = ("tp", "pp", "json_schema", "engine_options")
_LOCAL_ONLY = (
    "quantization",
    "max_model_len",
    "batch_tokens",
    "tp",
    "pp",
    "replicas",
    "engine_options",
)


def _with_line_breaks(text: str) -> str:
    return text.replace("\\n", "\n")


def json_object(text: str) -> dict[str, Any]:  # a usage error shows this function's name
    return dict(json.loads(text))


Source = Annotated[
    str | os.PathLike[str], "JSONL, CSV, TSV, xlsx, Parquet, or text with one prompt a line", "IN"
]
Output = Annotated[
    str | os.PathLike[str], "a file ending in .jsonl, .csv, .tsv, .xlsx or .parquet", "OUT"
]


@dataclass(frozen=True, kw_only=True)
class _Answerer:
    """What answers."""

    model: Annotated[
        str | os.PathLike[str] | None,
        "a Hub id or a folder; with --server, the name that it serves (default: ask it)",
        "MODEL",
    ] = None
    revision: Revision = None
    engine: Annotated[
        str, "auto takes the engine that should finish first", "auto|transformers|vllm"
    ] = "auto"
    server: Annotated[
        str | os.PathLike[str] | None,
        "a URL or a socket, or on the command line a job of shardlab serve; "
        "a key goes in VLLM_API_KEY",
        "ADDRESS",
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Asking:
    """What to ask."""

    column: Annotated[
        str | None, "the prompts' column (default: prompt, messages, or the one with such a name)"
    ] = None
    template: Annotated[
        str | None, "a prompt made of columns, such as 'Translate into {language}: {text}'", "TEXT"
    ] = None
    system: Annotated[str | None, "a system prompt for rows that have none", "TEXT"] = None
    system_column: Annotated[str | None, "the column with each row's system prompt"] = None
    raw: Annotated[bool, "continue each prompt as it stands, with no chat template"] = False
    row_settings: Annotated[
        str | None,
        "whether columns such as max_tokens, temperature and system are each row's settings",
        "on|off",
    ] = None
    choices: Annotated[
        str | Sequence[str] | None,
        "answer with one of these labels, and give the probability of each; "
        "for a comma or a leading minus, write --choices='-1,\"a, b\"'",
        "A,B,C",
    ] = None
    thinking: Annotated[
        str | None, "whether a reasoning model thinks (default: the model's own)", "on|off"
    ] = None
    samples: Annotated[int | None, "answer each row N times; needs --temperature"] = None
    max_new_tokens: Annotated[
        int,
        "the longest answer, thinking included; raising it redoes only the rows cut short",
        tokens,
    ] = 256
    temperature: Annotated[float, "how random the answers are; 0 is greedy", "T"] = 0
    top_p: Annotated[float | None, "sample among the likeliest tokens that add up to P", "P"] = None
    top_k: Annotated[int | None, "sample among the K likeliest tokens", "K"] = None
    seed: Annotated[int | None, "make sampling repeatable; row n gets this seed plus n"] = None
    stop: Annotated[
        str | Sequence[str] | None,
        "end an answer at this text; on the command line, \\n is a line break",
        "TEXT",
        _with_line_breaks,
        REPEATED,
    ] = None
    json_schema: Annotated[
        Mapping[str, Any] | str | os.PathLike[str] | None,
        "make each answer fit this schema: a file, or the schema itself",
        "FILE",
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Reading:
    """How to read IN, where that cannot be told."""

    format: Annotated[
        str | None, "the input's format: jsonl, csv, xlsx, parquet, lines or paragraphs", "FORMAT"
    ] = None
    encoding: Annotated[str | None, "the input's encoding, such as cp1252"] = None
    separator: Annotated[str | None, "between cells: such as ';', tab or none", "CHARACTER"] = None
    quoting: Annotated[str | None, 'whether " encloses cells, or is only text', "on|off"] = None
    header_row: Annotated[
        int | None, "counted from 1; with 0, columns are column_1, column_2 ..."
    ] = None
    sheet: Annotated[str | None, "the sheet of a workbook"] = None


@dataclass(frozen=True, kw_only=True)
class _LocalModel:
    """How to run --model."""

    dtype: Annotated[str, "bfloat16, float16 or float32; auto suits model and device"] = "auto"
    quantization: Annotated[
        str | None, "while loading: nf4 or int8 with transformers, fp8 with vllm", "FORMAT"
    ] = None
    tp: Tp = None
    pp: Pp = None
    replicas: Annotated[int | None, "copies of the model (default: as many as fit)"] = None
    max_model_len: Annotated[
        int | None, "longer rows fail (default: the longest possible)", "TOKENS", tokens
    ] = None
    batch_tokens: Annotated[
        int | None, "tokens to run at once (default: from free memory)", "TOKENS", tokens
    ] = None
    trust_remote_code: Annotated[bool, "run the model's own Python code"] = False
    engine_options: Annotated[
        Mapping[str, Any] | None,
        """more for vLLM: '{"kv_cache_dtype": "fp8"}'""",
        "JSON",
        json_object,
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Server:
    """How to use --server."""

    concurrency: Annotated[int, "requests at a time"] = 64
    retries: Annotated[int, "further tries, for a busy or failing server"] = 5
    timeout: Annotated[float, "seconds for one whole request", "SECONDS"] = 600


@dataclass(frozen=True, kw_only=True)
class _Run:
    """The run."""

    limit: Annotated[int | None, "only the first N rows, to try things out"] = None
    pilot: Annotated[
        int | None, "only N random rows, with a report and the cost of all; their results are kept"
    ] = None
    shard: Annotated[
        str | None, "K/N does every Nth row, K from 0; the last shard to finish writes OUT", "K/N"
    ] = None
    overwrite: Annotated[bool, "start again, and set the earlier answers aside"] = False
    quiet: Annotated[bool, "no notes and no progress bar"] = False


@dataclass(frozen=True, kw_only=True)
class Options(_Run, _Server, _LocalModel, _Reading, _Asking, _Answerer):
    """All groups of options. A dataclass takes the fields of its last base first."""

    def __post_init__(self) -> None:
        # One spelling for each, since a later run compares them with its own.
        object.__setattr__(self, "dtype", engine_options.checked_dtype(self.dtype) or "auto")
        if self.quantization:
            object.__setattr__(self, "quantization", self.quantization.lower())
        for name in ("thinking", "quoting", "row_settings"):
            object.__setattr__(self, name, _on_or_off(name, getattr(self, name)))
        if self.samples and self.seed is None:  # so that a resumed run gives the same samples
            object.__setattr__(self, "seed", 0)
        self._check_numbers()
        object.__setattr__(self, "timeout", min(self.timeout, LONGEST_TIMEOUT_S))
        self._check_combinations()
        self._check_labels_and_samples()
        problem = sampling_problem(self.sampling())
        if problem:
            raise InputError(problem)
        self._check_engine()
        self.part()

    def _check_numbers(self) -> None:
        check_counts(tp=self.tp, pp=self.pp, replicas=self.replicas)
        for name in _ABOVE_ZERO:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}.")
        if self.concurrency > MOST_CONCURRENCY:
            raise InputError(
                f"--concurrency is at most {MOST_CONCURRENCY}, not {self.concurrency}."
            )
        for name in ("retries", "header_row"):
            value = getattr(self, name)
            if value is not None and value < 0:
                raise InputError(f"{flag(name)} must be 0 or more, not {value}.")

    def _check_combinations(self) -> None:
        if self.column and self.template:
            raise InputError("--column and --template both say what the prompt is. Give one.")
        if self.template and "{" not in self.template:
            raise InputError(
                "--template names no column. Put one in braces, such as {text}. "
                'For a template in a file, write: --template "$(cat FILE)"'
            )
        if self.system and self.system_column:
            raise InputError("--system and --system-column both give a system prompt. Give one.")
        if self.raw and (self.system or self.system_column):
            raise InputError("--raw text has no system prompt. Put those words in --template.")
        if isinstance((self.engine_options or {}).get("hf_token"), str):
            raise InputError(
                "--engine-options is saved and printed, so it must hold no token. "
                "Put the token in HF_TOKEN."
            )
        if self.shard and self.overwrite:
            raise InputError(
                "With --overwrite, each shard would set the others' answers aside. "
                "Choose a new output instead."
            )
        if not self.temperature and (self.top_p or self.top_k):
            raise InputError(
                "--top-p and --top-k only matter when sampling. Add --temperature, such as 0.7."
            )

    def _check_labels_and_samples(self) -> None:
        if self.thinking and self.raw:
            raise InputError("--thinking is a switch in the chat template. Leave out --raw.")
        others = self._given(("json_schema", "stop"))
        if self.labels and others:
            raise InputError(f"With --choices, the answer is a bare label. Leave out {others[0]}.")
        if self.samples and self.samples > MOST_SAMPLES:
            raise InputError(f"--samples is at most {MOST_SAMPLES:,}, not {self.samples:,}.")
        if self.samples and self.samples > 1 and not self.temperature:
            raise InputError(
                "Without a temperature, all samples are the same. Add --temperature, such as 0.7."
            )
        if self.pilot and self.shard:
            raise InputError("A pilot is one small run. Leave out --shard or --array.")

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The labels of --choices. One that contains a comma stands in double quotes."""
        if self.choices is None:
            return ()
        given: Sequence[object] = self.choices
        if isinstance(self.choices, str):
            lines = csv.reader(self.choices.splitlines(), skipinitialspace=True)
            given = [cell for line in lines for cell in line]
        spaced = [str(label).rstrip() for label in given]
        words = Counter(label.lstrip() for label in spaced)
        # A leading space is kept only where it tells two labels apart.
        labels = tuple(one if words[one.lstrip()] > 1 else one.lstrip() for one in spaced)
        if not 2 <= len(labels) <= MOST_CHOICES or not all(labels):
            raise InputError(
                f"--choices takes 2 to {MOST_CHOICES:,} labels, with one comma between each two, "
                "such as: --choices yes,no"
            )
        if isinstance(self.choices, str) and _has_split_quotation(labels):
            raise InputError(f"--choices is not a list in Python or JSON. {_HOW_TO_WRITE_LABELS}")
        repeated = [label for label, times in Counter(labels).items() if times > 1]
        if repeated:
            raise InputError(f"--choices has {repeated[0]!r} twice. {_HOW_TO_WRITE_LABELS}")
        return labels

    @functools.cached_property
    def schema(self) -> dict[str, Any] | None:
        if not self.json_schema:
            return None
        schema = _schema(self.json_schema)
        validation.check_schema(schema)
        return schema

    def _given(self, names: Sequence[str]) -> list[str]:
        return [flag(name) for name in names if getattr(self, name)]

    def _check_engine(self) -> None:
        if self.engine not in ("auto", *QUANTIZATIONS):
            raise InputError(
                f"--engine {self.engine} is unknown. "
                "Use auto, transformers or vllm, or give --server."
            )
        if self.server:
            local_only = self._given(_LOCAL_ONLY)
            if local_only:
                raise InputError(
                    f"With --server, {local_only[0]} was settled when the server started. "
                    "Leave it out."
                )
            return
        if not self.model:
            raise InputError(
                "Say what is to answer: a model with --model, or a running server with --server."
            )
        needed = self.needed_engine()
        if self.engine == "auto" and not needed and self.quantization:
            raise InputError(
                f"--quantization {self.quantization} is unknown. Use nf4, int8 or fp8. "
                "A checkpoint that is already quantized needs no --quantization."
            )
        engine = needed[0] if needed and self.engine == "auto" else self.engine
        formats = QUANTIZATIONS.get(engine, ())
        needs_transformers = self.quantization in QUANTIZATIONS["transformers"]
        if needed and self.engine == "auto" and engine == "vllm" and needs_transformers:
            raise InputError(
                f"{needed[1]} needs vLLM, and --quantization {self.quantization} needs "
                "transformers. Leave out one of them."
            )
        if self.quantization and self.quantization not in formats:
            raise InputError(
                f"--engine {engine} can quantize to {' or '.join(formats)}, not to "
                f"{self.quantization}. A checkpoint that is already quantized needs no "
                "--quantization."
            )
        vllm_only = self._given(_VLLM_ONLY)
        if vllm_only and engine != "vllm":
            raise InputError(f"{vllm_only[0]} needs vLLM. Leave out --engine transformers.")

    def needed_engine(self) -> tuple[str, str] | None:
        """The only engine that has one of these options, and that option."""
        vllm_only = self._given(_VLLM_ONLY)
        if vllm_only:
            return "vllm", vllm_only[0]
        for engine, formats in QUANTIZATIONS.items():
            if self.quantization in formats:
                return engine, f"--quantization {self.quantization}"
        return None

    @property
    def of_prompts(self) -> dict[str, Any]:
        """The options that say how a row becomes a request."""
        values = {name: getattr(self, name) for name in PROMPT_OPTIONS}
        return values | {"row_settings": True if self.row_settings == "on" else None}

    def part(self) -> tuple[int, int]:
        """Which shard this is, counted from 0, and of how many."""
        found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", self.shard or "0/1")
        if not found or int(found[1]) >= int(found[2]):
            raise InputError(
                f"--shard {self.shard} is not K/N with K below N. "
                "Four shards are 0/4, 1/4, 2/4 and 3/4."
            )
        return int(found[1]), int(found[2])

    def sampling(self) -> dict[str, Any]:
        """The settings for every row, by their names in the OpenAI API."""
        stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or ())
        settings: dict[str, Any] = {
            "max_tokens": self.max_new_tokens,
            "temperature": float(self.temperature),
            "stop": stop or None,
            "top_p": self.top_p,
            "top_k": self.top_k,
            "seed": self.seed,
        }
        if self.schema is not None:
            settings["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": self.schema},
            }
        return {name: value for name, value in settings.items() if value is not None}


OPTION_GROUPS = Options.__bases__[::-1]
_Call = TypeVar("_Call", bound=Callable[..., Any])


def _with_keywords(help_text: str) -> str:
    """A flag's help for Python, where --max-new-tokens is `max_new_tokens`."""
    return re.sub(r"--([a-z][a-z-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", help_text)


def takes_options(call: _Call) -> _Call:
    """Let help() show each option in place of `**options`, and fill in the docstring's Args."""
    signature = inspect.signature(call)
    *files, _ = signature.parameters.values()
    options = [Option(file.name, file.annotation, file.default) for file in files]
    options += [option for group in OPTION_GROUPS for option in options_in(group)]
    parameters = []
    lines = []
    for option in options:
        kind = Parameter.POSITIONAL_OR_KEYWORD if option.is_required else Parameter.KEYWORD_ONLY
        parameters.append(
            Parameter(option.name, kind, default=option.default, annotation=option.type)
        )
        words = f" [{option.metavar}]" if "|" in option.metavar else ""
        lines.append(f"{option.name}: {_with_keywords(option.help)}{words}")
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__doc__ = (inspect.getdoc(call) or "").replace("{from options.py}", "\n    ".join(lines))
    return call


def _has_split_quotation(labels: Sequence[str]) -> bool:
    """Whether one label opens a bracket or a single quote that only a later one closes."""
    for start, end in ("[]", "''"):
        opens = any(label.startswith(start) and not label.endswith(end) for label in labels)
        closes = any(label.endswith(end) and not label.startswith(start) for label in labels)
        if opens and closes:
            return True
    return False


def _on_or_off(name: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return "on" if value else "off"
    if str(value).lower() not in ("on", "off"):
        raise InputError(f"{flag(name)} is on or off, not {value!r}.")
    return str(value).lower()


def _schema(given: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """From a mapping, from JSON text, or from a file."""
    if isinstance(given, Mapping):
        return dict(given)
    text = os.fspath(given)
    try:
        if text.lstrip().startswith("{"):
            schema = json.loads(text)
        else:
            schema = json.loads(paths.user_path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"--json-schema is neither JSON nor a readable file of it: {error}"
        ) from error
    if not isinstance(schema, dict):
        raise InputError(
            '--json-schema must be a JSON object, such as {"type": "object", "properties": {...}}.'
        )
    return schema


class _Range(NamedTuple):
    types: tuple[type, ...]
    least: float
    most: float
    in_words: str


_SAMPLING_RANGES = {
    "max_tokens": _Range((int,), 1, 10**7, "a whole number above 0"),
    "temperature": _Range((int, float), 0, 100, "between 0 and 100"),
    "top_p": _Range((int, float), 1e-9, 1, "above 0 and at most 1"),
    "top_k": _Range((int,), 0, math.inf, "a whole number, 0 or more"),
    "seed": _Range((int,), -(2**62), 2**62, "a whole number"),
}


def sampling_problem(options: Mapping[str, Any]) -> str | None:
    """What is wrong with these settings, whether they come from the command line or from a row."""
    for name, allowed in _SAMPLING_RANGES.items():
        if name not in options:
            continue
        value = options[name]
        if (
            not isinstance(value, allowed.types)
            or not allowed.least <= options[name] <= allowed.most
        ):
            return f"{name} must be {allowed.in_words}, not {value!r}."
    stop = options.get("stop", [])
    if not isinstance(stop, list) or not all(isinstance(text, str) and text for text in stop):
        return "stop must be text that is not empty, or a list of such."
    for name in ("response_format", "chat_template_kwargs"):
        if not isinstance(options.get(name, {}), dict):
            return f"{name} must be an object."
    return None
