"""The labels' spellings as a tree of tokens, and one row's probabilities in that tree."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from shardlab.batch.labels.spellings import Path, Spellings
from shardlab.batch.request import OVERFLOWED, RowError

Branches = dict[Path, list[int]]  # the tokens that may follow each path
Logprobs = dict[Path, float]  # of each path's last token, given the tokens before it

# Each branch costs a pass through the model. So a spelling is not read to its end, and counts as
# 0, once it is this unlikely compared with the likeliest one.
_NEGLIGIBLE_AS_GIVEN = math.log(1e-6)
_NEGLIGIBLE_OTHERWISE = math.log(1e-3)


def _branches(paths: Iterable[Path]) -> Branches:
    branches: Branches = {}
    for path in paths:
        for length, token in enumerate(path):
            following = branches.setdefault(path[:length], [])
            if token not in following:
                following.append(token)
    return branches


@dataclass(frozen=True)
class Tree:
    spellings: Spellings

    @functools.cached_property
    def branches(self) -> Branches:
        return _branches(self.spellings.label_of)

    @functools.cached_property
    def branches_as_given(self) -> Branches:
        return _branches(self.spellings.given)

    @functools.cached_property
    def depth(self) -> int:
        return max(map(len, self.spellings.label_of))


class Walk:
    """What has been read of the tree for one row."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.totals: dict[Path, float] = {(): 0}  # the logarithm of each whole path's probability
        self._best = -math.inf  # of the spellings that have been read to their end

    def add(self, logprobs: Logprobs) -> None:
        """A path must come after its own start."""
        for path, logprob in logprobs.items():
            self.totals[path] = self.totals[path[:-1]] + logprob
            if path in self._tree.spellings.label_of:
                self._best = max(self._best, self.totals[path])

    def needs(self, path: Path) -> bool:
        """Whether the tokens after `path` can still matter."""
        if path not in self._tree.branches or path not in self.totals:
            return False
        is_given = path in self._tree.branches_as_given
        negligible = _NEGLIGIBLE_AS_GIVEN if is_given else _NEGLIGIBLE_OTHERWISE
        return self.totals[path] > self._best + negligible

    def shares(self) -> tuple[list[float], float]:
        """Each label's share, and the probability that all labels have together."""
        if not math.isfinite(self._best) or any(map(math.isnan, self.totals.values())):
            raise RowError(OVERFLOWED)
        label_of, given = self._tree.spellings
        relative = {
            path: math.exp(total - self._best)
            for path, total in self.totals.items()
            if path in label_of
        }
        own = dict(relative)
        for path, probability in relative.items():
            starts = (path[:length] for length in range(len(path) - 1, 0, -1))
            shorter = next((start for start in starts if start in own), None)
            if shorter:
                own[shorter] = max(0, own[shorter] - probability)
        of_label = [0.0] * len(given)
        for path, probability in own.items():
            of_label[label_of[path]] += probability
        together = sum(of_label)
        return [one / together for one in of_label], together * math.exp(self._best)
