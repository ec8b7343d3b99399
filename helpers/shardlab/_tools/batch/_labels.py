"""--choices: each label's probability, calculated the same way for all engines.

A label's probability is that of the answer starting with the label's tokens, and with no longer
label. These are scaled to add up to 1. An engine only has to carry out two kinds of step.
"""

import functools
import heapq
import math
import random
from collections.abc import Generator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from shardlab._basics.errors import InputError
from shardlab._knowledge import thinking
from shardlab._knowledge.thinking import Marks

from . import _thinking
from ._request import CUT_SHORT, OVERFLOWED, Answer, Request, RowError, answered, failed
from ._tokens import check_length
from ._vocabulary import Vocabulary

Path = tuple[int, ...]  # the first tokens of an answer
Branches = dict[Path, list[int]]  # the tokens that may follow each path
Logprobs = dict[Path, float]  # of each path's last token, given the tokens before it

MOST_TOKENS_IN_A_READ = 128  # vLLM's limit
DECIMALS = 8
_NEGLIGIBLE = math.log(1e-6)  # beside the best label; such a path is not read to its end
_LIKELY = math.log(0.5)
_MOST_LINE_BREAKS = 2  # tokens between the thinking and the answer


class Read(NamedTuple):
    """Asks for the Logprobs of each branch's tokens, after the prompt and the branch's path."""

    prompt: list[int]
    branches: Branches


class Write(NamedTuple):
    """Asks for the tokens that the model generates after the prompt."""

    prompt: list[int]
    options: dict[str, Any]


Steps = Generator[Read | Write, Any, Answer]


def _branches(paths: Sequence[Path]) -> Branches:
    branches: Branches = {}
    for path in paths:
        for length, token in enumerate(path):
            following = branches.setdefault(path[:length], [])
            if token not in following:
                following.append(token)
    return branches


def _total(path: Path, logprobs: Logprobs) -> float:
    return sum(logprobs.get(path[:length], -math.inf) for length in range(1, len(path) + 1))


def _shares(paths: Sequence[Path], logprobs: Logprobs) -> tuple[list[float], float]:
    """Each label's share, and the probability that all labels have together."""
    totals = {path: _total(path, logprobs) for path in paths}
    best = max(totals.values())
    if not math.isfinite(best) or any(map(math.isnan, totals.values())):
        raise RowError(OVERFLOWED)
    own = {path: math.exp(total - best) for path, total in totals.items()}
    for path in paths:
        starts = (path[:length] for length in range(len(path) - 1, 0, -1))
        shorter_label = next((start for start in starts if start in own), None)
        if shorter_label:
            own[shorter_label] = max(0, own[shorter_label] - math.exp(totals[path] - best))
    together = sum(own.values())
    return [own[path] / together for path in paths], together * math.exp(best)


def _pick(shares: list[float], options: dict[str, Any]) -> int:
    """The likeliest label, or with a temperature, a sample."""
    best = max(shares)
    if not options["temperature"]:
        return shares.index(best)
    weights = [(share / best) ** (1 / options["temperature"]) for share in shares]
    return random.Random(options.get("seed")).choices(range(len(shares)), weights)[0]


class Labeller:
    """`switch` is the value of --thinking.

    With `keeps_cache`, the engine reads all branches in one step. Otherwise, one at a time.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        labels: Sequence[str],
        switch: str | None,
        context: int | None,
        keeps_cache: bool = False,
    ) -> None:
        self._vocabulary = vocabulary
        self._labels = labels
        self._context = context
        self._keeps_cache = keeps_cache
        self._must_think = switch == "on" and vocabulary.has_switch
        self._paths = [tuple(vocabulary.encode(label)) for label in labels]
        for label, path in zip(labels, self._paths, strict=True):
            if not path or self._paths.count(path) > 1:
                raise InputError(
                    f"This model's tokenizer cannot tell the label {label!r} from another. "
                    "Choose other words for --choices."
                )

    @functools.cached_property
    def _paths_after_a_word(self) -> list[Path]:
        """In running text, a word's first token includes the space before it."""
        encode = self._vocabulary.encode
        return [tuple(encode(f"a {label}")[len(encode("a")) :]) for label in self._labels]

    @functools.cached_property
    def _line_breaks(self) -> list[int]:
        encoded = map(self._vocabulary.encode, ("\n", "\n\n"))
        return list(dict.fromkeys(tokens[-1] for tokens in encoded if tokens))

    def _read(
        self, prompt: list[int], path: Path, tokens: list[int]
    ) -> Generator[Read, Any, Logprobs]:
        logprobs: Logprobs = {}
        remaining = iter(dict.fromkeys(tokens))
        for _ in range(math.ceil(len(set(tokens)) / MOST_TOKENS_IN_A_READ)):
            logprobs |= yield Read(prompt, {path: list(islice(remaining, MOST_TOKENS_IN_A_READ))})
        return logprobs

    def _read_labels(
        self, prompt: list[int], paths: list[Path], instead: Sequence[int]
    ) -> Generator[Read, Any, Logprobs | int]:
        """The labels' Logprobs, or one of the tokens `instead` if the model would write that."""
        check_length(len(prompt), max(map(len, paths)), self._context)
        branches = _branches([*paths, *((token,) for token in instead)])
        logprobs: Logprobs
        if self._keeps_cache:
            logprobs = yield Read(prompt, branches)
        else:
            logprobs = yield from self._read(prompt, (), branches[()])
        for token in instead:
            if logprobs[token,] > _LIKELY:
                return token
        if self._keeps_cache:
            return logprobs

        best = -math.inf
        likeliest_first = [(-logprob, path) for path, logprob in logprobs.items()]
        heapq.heapify(likeliest_first)
        while likeliest_first and -likeliest_first[0][0] > best + _NEGLIGIBLE:
            _, path = heapq.heappop(likeliest_first)
            if path in paths:
                best = max(best, _total(path, logprobs))
            following = yield from self._read(prompt, path, branches.get(path, []))
            logprobs |= following
            for longer in following:
                heapq.heappush(likeliest_first, (-_total(longer, logprobs), longer))
        return logprobs

    def _labelled(
        self, answer: Answer, paths: list[Path], logprobs: Logprobs, request: Request
    ) -> Answer:
        shares, together = _shares(paths, logprobs)
        picked = _pick(shares, request.options)
        return answer | {
            "response": self._labels[picked],
            "completion_tokens": answer["completion_tokens"] + len(paths[picked]),
            "probabilities": {
                label: round(share, DECIMALS)
                for label, share in zip(self._labels, shares, strict=True)
            },
            "label_mass": round(together, DECIMALS),
        }

    def _after_thinking(
        self, request: Request, prompt: list[int], marks: Marks, opening: list[int]
    ) -> Steps:
        limit = request.options["max_tokens"]
        check_length(len(prompt) + len(opening), limit, self._context)
        options = request.options | {"stop": [marks.end], "skip_special_tokens": False}
        options.pop("chat_template_kwargs", None)
        thought: list[int] = yield Write(prompt + opening, options)
        reasoning, rest = thinking.parts_of(self._vocabulary.decode(tuple(thought)), marks)
        answer = answered(request.row, "", "stop", len(prompt), len(opening) + len(thought))
        if rest is None:
            answer["finish_reason"] = CUT_SHORT if len(thought) >= limit else "stop"
            return _thinking.with_reasoning(answer, reasoning, None)

        # Models differ in how many line breaks they write here, so each may write its own.
        tokens = prompt + opening + thought
        for line_breaks in [self._line_breaks] * _MOST_LINE_BREAKS + [[]]:
            read = yield from self._read_labels(tokens, self._paths, instead=line_breaks)
            if not isinstance(read, int):
                break
            tokens = [*tokens, read]
        assert not isinstance(read, int)
        answer = _thinking.with_reasoning(answer, reasoning, "")
        return self._labelled(answer, self._paths, read, request)

    def steps(self, request: Request, prompt: list[int], continues_text: bool) -> Steps:
        """The steps to one row's answer. `continues_text` is for a prompt with no chat template."""
        vocabulary = self._vocabulary
        marks = vocabulary.opened_by(prompt)
        if marks:
            return (yield from self._after_thinking(request, prompt, marks, opening=[]))

        openers = vocabulary.thinking_tokens
        if self._must_think and openers:
            marks = next(iter(openers.values()))
        else:
            paths = self._paths
            if continues_text and not vocabulary.decode(tuple(prompt[-1:]))[-1:].isspace():
                paths = self._paths_after_a_word
            read = yield from self._read_labels(prompt, paths, instead=list(openers))
            if not isinstance(read, int):
                answer = answered(request.row, "", "stop", len(prompt), 0)
                return self._labelled(answer, paths, read, request)
            marks = openers[read]
        opening = vocabulary.encode(marks.start)
        return (yield from self._after_thinking(request, prompt, marks, opening))


def advance(row: int, steps: Steps, result: object = None) -> Read | Write | Answer:
    """Give a row the result of its last step, and return its next step or its answer."""
    try:
        return steps.send(result)
    except StopIteration as end:
        return dict(end.value)
    except RowError as error:
        return failed(row, error)
