"""The token sequences that count for each label of --choices.

A model that is asked for `yes` usually writes `Yes`, and in running text ` yes`. For a tokenizer,
these have nothing in common.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardlab import InputError
from shardlab.batch.tokenizing import Vocabulary

Path = tuple[int, ...]  # the first tokens of an answer


class Spellings(NamedTuple):
    label_of: dict[Path, int]  # for each spelling, the label's place in the list
    given: list[Path]  # each label as the user wrote it


def _after(vocabulary: Vocabulary, before: str, text: str) -> Path:
    """The tokens of `text` when it follows `before`. Empty if the two would share a token."""
    start = vocabulary.encode(before)
    tokens = vocabulary.encode(before + text)
    return tuple(tokens[len(start) :]) if tokens[: len(start)] == start else ()


def _alone(vocabulary: Vocabulary, labels: Sequence[str]) -> list[Path]:
    paths = [tuple(vocabulary.encode(label)) for label in labels]
    times = Counter(paths)
    for label, path in zip(labels, paths, strict=True):
        if not path or times[path] > 1:
            raise InputError(
                f"This model's tokenizer cannot tell the label {label!r} from another. "
                "Choose other words for --choices."
            )
    return paths


def _cases(label: str) -> list[str]:
    sentence_start = label[:1].upper() + label[1:]
    cases = (label, label.lower(), sentence_start, label.capitalize(), label.title(), label.upper())
    return list(dict.fromkeys(cases))


def _placements(vocabulary: Vocabulary, text: str) -> list[Path]:
    """Alone, after a space, and at a line's start. Some tokenizers add a space to text alone."""
    return [
        tuple(vocabulary.encode(text)),
        _after(vocabulary, "a", f" {text}"),
        _after(vocabulary, "\n", text),
    ]


def usual(vocabulary: Vocabulary, labels: Sequence[str]) -> Spellings:
    """Each label in its usual cases, with and without a space before it.

    Where the user tells two labels apart by their case or by that space, so does this.
    """
    given = _alone(vocabulary, labels)
    cases_of_word: dict[str, set[str]] = {}
    for label in labels:
        cases_of_word.setdefault(label.strip().casefold(), set()).add(label.strip())
    times_listed = Counter(label.strip() for label in labels)

    owners: dict[Path, set[int]] = {}
    for place, label in enumerate(labels):
        keeps_case = len(cases_of_word[label.strip().casefold()]) > 1
        keeps_space = times_listed[label.strip()] > 1
        for text in [label] if keeps_case else _cases(label):
            paths = (
                [tuple(vocabulary.encode(text))] if keeps_space else _placements(vocabulary, text)
            )
            for path in filter(None, paths):
                owners.setdefault(path, set()).add(place)
    # A tokenizer may give the same tokens to spellings of two labels. Those count for neither.
    label_of = {path: min(places) for path, places in owners.items() if len(places) == 1}
    return Spellings(label_of | {path: place for place, path in enumerate(given)}, given)


def exact(vocabulary: Vocabulary, labels: Sequence[str], after_a_word: bool) -> Spellings:
    """One spelling for each label. A stored run that began in this way must also end in it."""
    paths = _alone(vocabulary, labels)
    if after_a_word:
        skipped = len(vocabulary.encode("a"))
        paths = [tuple(vocabulary.encode(f"a {label}")[skipped:]) for label in labels]
    return Spellings({path: place for place, path in enumerate(paths)}, paths)
