"""The flags and variables with which a job was started, as far as its log shows them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardlab.diagnosis.reading.lines import Line

_MOST_KEPT = 200  # lines of each source
_MOST_READ = 50  # of one marker in a block
_MAX_TEXT = 8000  # characters of one list or command

_ALIASES = {
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "dp": "data_parallel_size",
    "ep": "enable_expert_parallel",
    "q": "quantization",
    "sc": "speculative_config",
    "max_seq_len": "max_model_len",
    "torch_dtype": "dtype",
}
_SAME_VALUES = {"half": "float16", "float": "float32", "fp8_e4m3": "fp8"}
_NOT_SET = ("none", "false", "auto", "")

_IN_DICT = re.compile(r"'(\w{1,60})': '?([^,'}\s]{0,200})")
_KEYWORD = re.compile(r"""(?<![\w-])([a-z_]{1,60})=['"]?([^,'"()\s]{0,200})""")
_LITERAL_KEYWORD = re.compile(r"""\b([a-z_]{1,60})=(True|False|[\d.]+|torch\.\w+|['"][^'"]*['"])""")
_FLAG = re.compile(r"(?<!\S)--?([a-z][\w-]{0,60})\S*?(?:(?:=|\s+)(?!-)(\S{1,200})|(?!\S))")
_VARIABLE = re.compile(r"(?<![\w$])([A-Z][A-Z\d]*_[A-Z\d_]+)=(\S{0,200})")
_NCCL_VARIABLE = re.compile(r"(NCCL_\w+) set by environment to (\w+)")
_SETS_VARIABLES = re.compile(r"\s*(?:\$ )?(?:export |declare -x )?[A-Z][A-Z\d_]+=|[+$]+ ")
_CONTINUED_LINES = re.compile(r"(?:[^\n]*\\[ \r]*\n)*[^\n]*")
_RECOMMENDS = re.compile(
    r"(?i)`|^\s*#|\b(?:try|use|usage|example|e\.g|consider|instead|should|please|can|fix)\b"
)


def name_of(flag: str) -> str:
    """One name for --max-model-len and max_model_len. A variable keeps its capitals."""
    name = flag.lstrip("-").replace("-", "_")
    return _ALIASES.get(name, name)


def setting_of(flag: str, value: str) -> tuple[str, str]:
    """The name and value, spelt in one way. A flag with no value is "true"."""
    name = name_of(flag)
    value = value.strip("'\"").lower().removeprefix("torch.")
    if name.startswith("no_enable_"):
        return name.removeprefix("no_"), "false"
    return name, _SAME_VALUES.get(value, value)


Pairs = list[tuple[str, str]]


def _flags(text: str) -> Pairs:
    words = re.sub(r"""\\\s*\n|['"],?|[][]""", " ", text)  # it may be printed as a Python list
    return [(flag, value or "true") for flag, value in _FLAG.findall(words)]


def _dictionary(text: str) -> Pairs:
    pairs = []
    for match in _IN_DICT.finditer(text):
        before = text[: match.start()]
        if before.count("{") - before.count("}") == 1:  # a draft's settings are not the model's
            pairs.append((match[1], match[2]))
    return pairs


def _keywords(text: str) -> Pairs:
    text = text.rpartition("args: Namespace(")[2]  # older versions, and run-batch
    pairs = []
    for match in _KEYWORD.finditer(text):
        before = text[: match.start()]
        if before.count("(") == before.count(")"):
            pairs.append((match[1], match[2]))
    return pairs


def _variables(text: str) -> Pairs:
    unset = [(name, "") for name in re.findall(r"unset (\w+)", text)]
    return _VARIABLE.findall(text) + _NCCL_VARIABLE.findall(text) + unset


def _is_complaint(line: Line) -> bool:
    """What an error or a warning shows is its advice, and not what was run."""
    return line.is_exception or line.is_logged_error or "WARN" in line.text


def _is_command(line: Line) -> bool:
    if _is_complaint(line) or line.is_from_vllm:  # vLLM names commands only as advice
        return False
    introduction = re.split(r"vllm[ .]| -", line.message)[0]
    return not _RECOMMENDS.search(introduction)


def _sets_variables(line: Line) -> bool:
    if _SETS_VARIABLES.match(line.message):
        return not _is_complaint(line)
    return bool(_NCCL_VARIABLE.search(line.text))


class _Source(NamedTuple):
    markers: tuple[str, ...]
    accepts: Callable[[Line], bool]
    parse: Callable[[str], Pairs]


_COMMANDS = (
    "vllm serve ",
    "'vllm', 'serve'",
    "vllm run-batch ",
    "-m vllm.entrypoints",
    "apptainer exec ",
    "apptainer run ",
    "singularity exec ",
    "singularity run ",
    "docker run ",
)
_VARIABLES = ("VLLM_", "NCCL_", "TORCH_", "CUDA_", "HF_", "PYTHON", "RAY_", "HSA_", "export ")

# The first three are in the order in which one start of vLLM logs them.
_SOURCES = {
    "command": _Source(_COMMANDS, _is_command, _flags),
    "arguments": _Source(("non-default args: {",), lambda line: True, _dictionary),
    "config": _Source((") with config: model=", "args: Namespace("), lambda line: True, _keywords),
    "call": _Source(
        ("LLM(", ".from_pretrained("), lambda line: line.is_quoted, _LITERAL_KEYWORD.findall
    ),
    "variables": _Source(_VARIABLES, _sets_variables, _variables),
}
_STEPS_OF_A_START = ("command", "arguments", "config")


def _words(marker: str) -> frozenset[bytes]:
    return frozenset(re.findall(b"[a-z]+", marker.lower().encode()))


_WORDS_OF = {marker: _words(marker) for source in _SOURCES.values() for marker in source.markers}
_WORDS_OF["PYTHON"] = frozenset([b"pythonnousersite"])
ARGUMENT_WORDS = frozenset().union(*_WORDS_OF.values())


class Setting(NamedTuple):
    value: str
    line: int


@dataclass(frozen=True)
class Given:
    """The settings of one start."""

    settings: dict[str, Setting] = field(default_factory=dict)
    # The flags that the user passed, or None if the log does not list them all.
    passed: frozenset[str] | None = None

    def value(self, name: str) -> str | None:
        setting = self.settings.get(name)
        return setting.value if setting else None

    def has(self, name: str) -> bool:
        return (self.value(name) or "") not in _NOT_SET

    def lacks(self, name: str) -> bool:
        """Whether the log shows that a flag was not passed."""
        return self.passed is not None and name not in self.passed


@dataclass(frozen=True)
class _Record:
    source: str
    line: int
    text: str

    @cached_property
    def settings(self) -> dict[str, Setting]:
        pairs = _SOURCES[self.source].parse(self.text)
        if self.source == "command":
            pairs += _variables(self.text)
        spelt = [setting_of(flag, value) for flag, value in pairs]
        return {name: Setting(value, self.line) for name, value in spelt}


def _lines_with(marker: str, block: str) -> Iterator[Line]:
    position = block.find(marker)
    for _ in range(_MOST_READ):
        if position < 0:
            return
        line = Line.around(block, position)
        yield line
        position = block.find(marker, line.end)


class Arguments:
    """The lines that show settings. A log may hold several starts, so each keeps its place."""

    def __init__(self) -> None:
        self._records: dict[str, deque[_Record]] = defaultdict(lambda: deque(maxlen=_MOST_KEPT))
        self._lines_read = 0

    def read(self, block: str, words: frozenset[bytes], line_count: int) -> None:
        """`words` are the block's ARGUMENT_WORDS, and `line_count` ends with the block."""
        for name, source in _SOURCES.items():
            starts: set[int] = set()
            for marker in source.markers:
                if _WORDS_OF[marker] <= words:
                    lines = _lines_with(marker, block)
                    starts.update(line.start for line in lines if source.accepts(line))
            position, number = 0, self._lines_read + 1
            for start in sorted(starts):
                number += block.count("\n", position, start)
                position = start
                text = _CONTINUED_LINES.match(block, start, start + _MAX_TEXT)
                assert text  # it matches the empty string too
                self._records[name].append(_Record(name, number, text[0]))
        self._lines_read = line_count

    def _up_to(self, source: str, line: int) -> list[_Record]:
        return [record for record in self._records[source] if record.line <= line]

    def _last_start(self, line: int) -> list[_Record]:
        """The last record of each step, less those that are left from an earlier start."""
        records: list[_Record] = []
        for source in _STEPS_OF_A_START:
            since = records[-1].line if records else 0
            later = [record for record in self._up_to(source, line) if record.line > since]
            if source == "arguments" and len({record.text[-200:] for record in later}) > 1:
                records = []  # the command belongs to the first of these
            records += later[-1:]
        return records

    def has_start_between(self, first_line: int, last_line: int) -> bool:
        configs = self._up_to("config", last_line)
        starts = [record for record in configs if "Initializing" in record.text]  # not a crash dump
        starts += self._up_to("arguments", last_line)
        return any(record.line > first_line for record in starts)

    def at(self, line: int) -> Given:
        """What was in force at a line. Where sources differ, the user's own spelling wins."""
        start = self._last_start(line)
        settings: dict[str, Setting] = {}
        for record in self._up_to("variables", line) + self._up_to("call", line)[-1:] + start[::-1]:
            settings |= record.settings
        for record in start:
            if record.source == "arguments":  # it is newer than a command that no start followed
                settings |= record.settings
                is_whole = record.text.rstrip().endswith("}") and "..." not in record.text
                return Given(settings, frozenset(record.settings) if is_whole else None)
        return Given(settings)
