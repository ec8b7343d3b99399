"""--choices: each label's probability, calculated the same way for all engines.

A label's probability is that of the answer starting with one of the label's spellings, and with no
longer label. These are scaled to add up to 1. An engine only has to carry out two kinds of step.
"""

import functools
import heapq
import math
import random
from collections.abc import Generator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from shardlab.batch import thinking
from shardlab.batch.labels import spellings
from shardlab.batch.labels.spellings import Path
from shardlab.batch.labels.tree import Branches, Logprobs, Tree, Walk
from shardlab.batch.request import CUT_SHORT, Answer, Request, RowError, answered, failed
from shardlab.batch.tokenizing import SAMPLING, Vocabulary, check_length
from shardlab.models import thinking_marks
from shardlab.models.thinking_marks import Marks

MOST_TOKENS_IN_A_READ = 128  # vLLM's limit
DECIMALS = 8
_SETTINGS = SAMPLING - {"stop"}
_LIKELY = math.log(0.5)
_MOST_LINE_BREAKS = 2  # tokens between the thinking and the answer


class Read(NamedTuple):
    """Asks for the Logprobs of each branch's tokens, after the prompt and the branch's path.

    With a `tree`, the engine may leave out the branches that a Walk in it does not need.
    """

    prompt: list[int]
    branches: Branches
    tree: Tree | None = None


class Write(NamedTuple):
    """Asks for the tokens that the model generates after the prompt."""

    prompt: list[int]
    options: dict[str, Any]


Steps = Generator[Read | Write, Any, Answer]


def _pick(shares: list[float], options: dict[str, Any]) -> int:
    """The likeliest label, or with a temperature, a sample. Top-k and top-p count labels."""
    best = max(shares)
    if not options["temperature"]:
        return shares.index(best)
    weights = [(share / best) ** (1 / options["temperature"]) for share in shares]
    likeliest_first = sorted(range(len(shares)), key=lambda label: -shares[label])
    candidates = likeliest_first[: options.get("top_k") or None]
    wanted = options.get("top_p", 1) * sum(weights[label] for label in candidates)
    kept = [0.0] * len(shares)
    for label in candidates:
        kept[label] = weights[label]
        wanted -= weights[label]
        if wanted <= 0:
            break
    return random.Random(options.get("seed")).choices(range(len(shares)), kept)[0]


class Labeller:
    """`switch` is the value of --thinking. With `exact_spelling`, a label has only one spelling.

    With `keeps_cache`, the engine reads all branches in one step. Otherwise, one at a time.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        labels: Sequence[str],
        switch: str | None,
        context: int | None,
        keeps_cache: bool = False,
        exact_spelling: bool = False,
    ) -> None:
        self._vocabulary = vocabulary
        self._labels = labels
        self._context = context
        self._keeps_cache = keeps_cache
        self._must_think = switch == "on" and vocabulary.has_switch
        if exact_spelling:
            self._tree = Tree(spellings.exact(vocabulary, labels, after_a_word=False))
            self._tree_after_a_word = Tree(spellings.exact(vocabulary, labels, after_a_word=True))
        else:
            self._tree = self._tree_after_a_word = Tree(spellings.usual(vocabulary, labels))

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
        self, prompt: list[int], tree: Tree, instead: Sequence[int]
    ) -> Generator[Read, Any, Walk | int]:
        """The row's Walk, or one of the tokens `instead` if the model would write that."""
        check_length(len(prompt), tree.depth, self._context)
        branches = tree.branches | {(): list(dict.fromkeys([*tree.branches[()], *instead]))}
        logprobs: Logprobs
        if self._keeps_cache:
            logprobs = yield Read(prompt, branches, tree)
        else:
            logprobs = yield from self._read(prompt, (), branches[()])
        for token in instead:
            if logprobs[token,] > _LIKELY:
                return token
        walk = Walk(tree)
        walk.add(logprobs)
        if self._keeps_cache:
            return walk

        likeliest_first = [(-logprob, path) for path, logprob in logprobs.items()]
        heapq.heapify(likeliest_first)
        while likeliest_first:
            _, path = heapq.heappop(likeliest_first)
            if walk.needs(path):
                following = yield from self._read(prompt, path, branches[path])
                walk.add(following)
                for longer in following:
                    heapq.heappush(likeliest_first, (-walk.totals[longer], longer))
        return walk

    def _labelled(self, answer: Answer, tree: Tree, walk: Walk, request: Request) -> Answer:
        shares, together = walk.shares()
        picked = _pick(shares, request.options)
        label_tokens = len(tree.spellings.given[picked])
        return answer | {
            "response": self._labels[picked],
            "completion_tokens": answer["completion_tokens"] + label_tokens,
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
        reasoning, rest = thinking_marks.parts_of(self._vocabulary.decode(tuple(thought)), marks)
        answer = answered(request.row, "", "stop", len(prompt), len(opening) + len(thought))
        if rest is None:
            answer["finish_reason"] = CUT_SHORT if len(thought) >= limit else "stop"
            return thinking.with_reasoning(answer, reasoning, None)

        # Models differ in how many line breaks they write here, so each may write its own.
        tokens = prompt + opening + thought
        for line_breaks in [self._line_breaks] * _MOST_LINE_BREAKS + [[]]:
            read = yield from self._read_labels(tokens, self._tree, instead=line_breaks)
            if not isinstance(read, int):
                break
            tokens = [*tokens, read]
        assert not isinstance(read, int)
        answer = thinking.with_reasoning(answer, reasoning, "")
        return self._labelled(answer, self._tree, read, request)

    def steps(self, request: Request, prompt: list[int], continues_text: bool) -> Steps:
        """The steps to one row's answer. `continues_text` is for a prompt with no chat template."""
        others = sorted(request.options.keys() - _SETTINGS)
        if others:
            raise RowError(
                f"With --choices, the answer is a bare label. Take {others[0]} out of the row."
            )
        vocabulary = self._vocabulary
        marks = vocabulary.opened_by(prompt)
        if marks:
            return (yield from self._after_thinking(request, prompt, marks, opening=[]))

        openers = vocabulary.thinking_tokens
        if self._must_think and openers:
            marks = next(iter(openers.values()))
        else:
            tree = self._tree
            if continues_text and not vocabulary.decode(tuple(prompt[-1:]))[-1:].isspace():
                tree = self._tree_after_a_word
            read = yield from self._read_labels(prompt, tree, instead=list(openers))
            if not isinstance(read, int):
                answer = answered(request.row, "", "stop", len(prompt), 0)
                return self._labelled(answer, tree, read, request)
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
