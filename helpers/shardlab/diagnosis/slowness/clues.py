"""What a log says about how a job runs: its settings, its network and its load."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from shardlab.diagnosis.reading.lines import Line, printable

_MOST_KEPT = 500  # of each kind
_MAX_TEXT = 300
_MAX_PROCESS = 80
_CONTEXT = 100  # characters before a setting in a long line of settings
_NUMBER = r"(\d{1,9})"
_SET_TO = r"""['"]?(?:=|: | )"""  # as in vLLM's config, its list of arguments and a command line

# Each pattern starts with plain text, which makes the search quick.
_PATTERNS = {
    "tcp": r"NCCL INFO (?:Using network Socket|NET/OFI Selected [Pp]rovider is (?:tcp|sockets))",
    "tcp channel": r"via NET/Socket/",
    "script's transport": r"Transport: ",
    "script's tcp warning": r"WARNING: NCCL has fallen back to TCP",
    "nccl nodes": rf" nNodes {_NUMBER}",
    "nccl rank": r"NCCL INFO (?:Using network|Bootstrap ?: Using|NET/Socket : Using)",
    "nodes": rf"nnodes{_SET_TO}{_NUMBER}",
    "remote worker": r", ip=[\d.]{7,15}\)",
    "tp": rf"tensor[-_]parallel[-_]size{_SET_TO}{_NUMBER}",
    "pp": rf"pipeline[-_]parallel[-_]size{_SET_TO}{_NUMBER}",
    "replicas": rf"data[-_]parallel[-_]size{_SET_TO}{_NUMBER}",
    "ray's tp warning": r"Tensor parallel workers can be spread out to 2\+ nodes",
    "tp on pcie": r"not supported on more than two PCIe-only GPUs",
    "batch limit": rf"max[-_]num[-_]seqs{_SET_TO}{_NUMBER}",
    "eager": r"enforce_eager(?:=True,|': True)",
    "eager note": r"Enforce eager set",
    "cpu": r"device_config=cpu",
    "gpu": r"device_config=cuda",
    "float32": r", dtype=torch\.float32, max_seq_len",
    "offloaded": r"cpu_offload_gb': (?!0(?:\.0)?[,}])\d",
    "offloaded bytes": r"Total CPU offloaded parameters: (?!0(?:\.0+)?\b(?!\.))",
    "offloaded layers": r"PrefetchOffloader\] Initialized [1-9]",
    "offloaded by accelerate": r"on the meta device (?:device )?because they were offloaded to",
    "no fast kernels": r"The fast path is not available",
    "queue": (
        rf"Running: {_NUMBER} reqs, (?:Swapped: \d+ reqs, )?(?:Waiting|Pending): ([1-9]\d{{0,8}})"
        r" reqs,[^\n]{0,200}? KV cache usage: (\d{1,3})"
    ),
    "preemptions": rf", Preemptions: {_NUMBER}",
    "all preemptions": rf"total_(?:num_)?cumulative_preemption(?:_cnt)?={_NUMBER}",
    "preemptions metric": rf"vllm:num_preemptions_total\{{[^\n]{{0,500}}?\}} {_NUMBER}",
}
_REGEXES = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}


def _first_words(pattern: str) -> frozenset[bytes]:
    """The whole words of a pattern's plain start. A block that lacks one need not be searched."""
    start = re.split(r"\(|\\|(?<=\[)", pattern)[0].lower()
    return frozenset(re.findall(rb"[a-z]+(?=[^a-z])", start.encode()))


_WORDS_OF = {name: _first_words(pattern) for name, pattern in _PATTERNS.items()}
CLUE_WORDS = frozenset().union(*_WORDS_OF.values())


class Clue(NamedTuple):
    line: int
    text: str
    process: str
    numbers: tuple[int, ...]


def _clue(match: re.Match[str], line: Line, number: int) -> Clue:
    text = printable(line.message, limit=len(line.message) + _MAX_TEXT)
    start = text.find(match[0]) - _CONTEXT
    if len(text) > _MAX_TEXT and start > 0:
        text = f"[...] {text[start:]}"
    numbers = tuple(map(int, match.groups()))
    return Clue(number, printable(text, _MAX_TEXT), printable(line.process, _MAX_PROCESS), numbers)


@dataclass
class Clues:
    """The first lines of each kind."""

    _found: dict[str, list[Clue]] = field(default_factory=lambda: defaultdict(list))
    _lines_read: int = 0

    def read(self, block: str, words: frozenset[bytes]) -> None:
        """`words` are those of CLUE_WORDS that the block has."""
        for name, regex in _REGEXES.items():
            if not _WORDS_OF[name] <= words:
                continue
            kept = self._found[name]
            position, number = 0, self._lines_read + 1
            for _, match in zip(range(_MOST_KEPT - len(kept)), regex.finditer(block), strict=False):
                number += block.count("\n", position, match.start())
                position = match.start()
                line = Line.around(block, position)
                if not line.is_quoted:
                    kept.append(_clue(match, line, number))
        self._lines_read += block.count("\n")

    def all(self, *names: str) -> list[Clue]:
        """In the order of the log."""
        assert _PATTERNS.keys() >= set(names)
        return sorted(clue for name in names for clue in self._found[name])

    def first(self, *names: str) -> Clue | None:
        return next(iter(self.all(*names)), None)

    def setting(self, name: str) -> int | None:
        """Its last value, since a later flag replaces an earlier one."""
        clues = self.all(name)
        return clues[-1].numbers[0] if clues else None
