"""Choosing the catalogue's entry for one line of a log."""

from shardlab.diagnosis.catalogue import KINDS, Entry, entries
from shardlab.diagnosis.catalogue.patterns import Pattern, any_match, fold
from shardlab.diagnosis.reading.arguments import Given
from shardlab.diagnosis.reading.lines import Line

# A pattern whose words all occur in the block that is being read, and its entry.
Candidate = tuple[Pattern, Entry]

_PRIORITY = {kind: index for index, kind in enumerate(KINDS)}


def candidates_for(words: frozenset[bytes]) -> list[Candidate]:
    """The patterns that can match a block with these words."""
    candidates = []
    for entry in entries():
        if entry.kind == "silence":
            continue  # these are tried only at the log's end
        for pattern in entry.patterns:
            if pattern.words <= words:
                candidates.append((pattern, entry))
    return candidates


def _rank(candidate: Candidate) -> tuple[int, int]:
    pattern, entry = candidate
    return _PRIORITY[entry.kind], -pattern.weight


def best_entry(line: Line, candidates: list[Candidate], is_quiet: bool) -> Entry | None:
    """The entry that describes the line most exactly, if there is one."""
    folded = fold(line.text)
    matches = []
    for pattern, entry in candidates:
        if is_quiet and not entry.counts_quietly:
            continue
        if pattern.regex.search(folded):
            matches.append((pattern, entry))
    best = None
    if matches:
        _, best = min(matches, key=_rank)
    is_vague = best is None or best.fallback
    if is_vague and not is_quiet and line.is_exception:
        return family_of(line) or best
    return best


def _without_paths(message: str) -> str:
    """A folder's or a model's name, such as /cuda/ or a/b-FP8, is not what an error is about."""
    return " ".join(word for word in message.split() if "/" not in word or "://" in word)


def family_of(line: Line) -> Entry | None:
    """For an unknown error: the entry for the library that raised it, or else for its subject."""
    if line.is_exception:
        frame = fold(line.last_frame)
        for entry in entries():
            if entry.inside and any_match(entry.inside, frame):
                return entry
    message = fold(_without_paths(line.message))
    for entry in entries():
        if entry.about and any_match(entry.about, message):
            return entry
    return None


def silences_at(line: Line) -> list[Entry]:
    """The known hangs after which this line is a log's last."""
    folded = fold(line.text)
    silences = [entry for entry in entries() if entry.kind == "silence"]
    return [entry for entry in silences if any_match(entry.patterns, folded)]


def refined(entry: Entry, line: Line, values: dict[str, str], given: Given) -> Entry:
    """The more exact entry that the values, the settings or the lines around allow, or the same."""
    surroundings = fold(line.surroundings)
    for other in entries():
        if other.refines != entry.title:
            continue
        if other.needs in values or given.has(other.given) or any_match(other.near, surroundings):
            return other
    return entry
