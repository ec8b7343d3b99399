"""Fitting a fix to the settings that the job already had.

A fix is made of remedies. Each sentence is one, or else each item of its list, which is written
`<<first | second | or third>>`. A remedy that the log shows to be followed already is left out.
So is an aside, written `<?like this?>`, while the rest of its remedy stays.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from shardlab.diagnosis.reading.arguments import Given, name_of, setting_of

_SENTENCE_END = re.compile(r"(?<=\.) ")
_ASIDE = re.compile(r"<\?(.*?)\?>")
_LIST = re.compile(r"<<(.*?)>>")

# The flags for which the advice is only to pass them.
_SWITCH = (
    r"--(?:no-)?(?:enable|disable|enforce|trust|skip)-[a-z-]+|--allow-deprecated-quantization"
    r"|--language-model-only|--cpu-offload-gb|--allowed-local-media-path|--tool-call-parser"
    r"|--(?:nv|rocm|cleanenv|no-home|writable-tmpfs|unsquash)(?![\w-])"
)
# The flags for which the advice names a word or a number.
_CHOICE = (
    r"--(?!torch)(?:[a-z-]*(?:dtype|backend|format|mode|strategy)|model-impl|runner|gpus|ipc|network"
    r"|(?:tensor|pipeline)-parallel-size|max-model-len|host)"
)
_KEYWORD = r"trust_remote_code|enforce_eager|disable_custom_all_reduce|attn_implementation|dtype"
_NO_VALUE = r"(?:and|or|in|if|is|to|that|for|with|so|times|lower|equal|which)\b"
_ADVISED = (
    re.compile(rf"({_SWITCH})()(?![\w=-])"),
    re.compile(rf"({_CHOICE})[ =](?!{_NO_VALUE})(\w+(?:\.\d+)*)"),
    re.compile(rf"""(?<![\w$-])({_KEYWORD}|[A-Z][A-Z\d_]+)=["']?(\w+(?:[.:]\w+)*)["']?"""),
)
_FLAG = re.compile(r"--[a-z][a-z-]+")
_REMOVE = r"\b(?:[Ll]eave out|[Rr]emove|[Dd]rop|[Uu]nset|without) "
_REMOVED_FLAG = re.compile(rf"{_REMOVE}({_FLAG.pattern})")
# After these words, a setting is only mentioned.
_NO_ADVICE = re.compile(rf"(?:{_REMOVE}|not work with |belong to |in Apptainer with )$")
_OPTIONAL_FLAGS = {"--quantization", "--kv-cache-dtype", "--moe-backend", "--linear-backend"}
_CHANGE = re.compile(
    rf"\b(?:(?P<down>[Ll]ower|smaller)|[Rr]aise|higher|larger) (?P<flag>{_FLAG.pattern})"
    r"(?: \([^)]*\))?(?:,? (?:to|towards) (?P<bound>\d+(?:\.\d+)?))?"
)
# Beyond these, a setting cannot usefully be changed.
_LOWEST = {"tensor_parallel_size": 1.0, "max_num_seqs": 1.0}
_HIGHEST = {"gpu_memory_utilization": 0.95}
# Only numbers and data types are repeated from the log.
_PLAIN_VALUE = re.compile(r"\d[\d.]{0,15}[a-z]?|b?f[a-z]{1,4}\d\w{0,8}")
_SECRET = re.compile(r"key|token$|password")

_NOTHING_LEFT = (
    "Look for an earlier error, try the newest vLLM, and search its issue tracker for the message."
)


@dataclass(frozen=True)
class Advised:
    """One setting that a remedy asks for."""

    flag: str  # as the remedy spells it
    name: str
    test: Literal["is", "at most", "at least"]
    value: str

    @property
    def is_worth_saying(self) -> bool:
        """A limit or a type that holds by default is no sign that the user has tried it."""
        is_lowest = self.test == "at most" and float(self.value) == _LOWEST.get(self.name)
        return not is_lowest and not self.flag.startswith("dtype=")

    def is_followed(self, given: Given) -> bool:
        actual = given.value(self.name)
        if actual is None:
            return False
        if self.test == "is":
            return given.has(self.name) if self.value == "true" else actual == self.value
        if not re.fullmatch(r"\d+(?:\.\d+)?", actual):
            return False
        if self.test == "at most":
            return float(actual) <= float(self.value)
        return float(actual) >= float(self.value)


def advised_in(remedy: str) -> Iterator[Advised]:
    for regex in _ADVISED:
        for match in regex.finditer(remedy):
            if not _NO_ADVICE.search(remedy[: match.start()]):
                name, value = setting_of(match[1], match[2] or "true")
                yield Advised(match[0], name, "is", value)
    for match in _CHANGE.finditer(remedy):
        name = name_of(match["flag"])
        bound = match["bound"] or (_LOWEST if match["down"] else _HIGHEST).get(name)
        if bound:
            yield Advised(
                match["flag"], name, "at most" if match["down"] else "at least", f"{bound}"
            )


def sentences(fix: str) -> list[str]:
    return _SENTENCE_END.split(fix)


def remedies(sentence: str) -> list[str]:
    """The items of the sentence's list, or else the sentence."""
    match = _LIST.search(sentence)
    if match is None:
        return [sentence]
    return [re.sub("^(?:and|or) ", "", item) for item in match[1].split(" | ")]


def _listed(items: list[str], conjunction: str) -> str:
    *first, last = items
    if not first:
        return last
    comma = "," if max(item.count(" ") for item in items) > 3 else ""
    return f"{', '.join(first)}{comma} {conjunction} {last}"


def _with_only(sentence: str, kept: list[str]) -> str:
    match = _LIST.search(sentence)
    if match is None:
        return sentence
    text = _listed(kept, "and" if " | and " in match[1] else "or")
    if match.start() == 0:
        text = text[0].upper() + text[1:]
    ending = sentence[match.end() :]
    if len(kept) == 1:
        ending = ending.replace(", one at a time", "")
    return sentence[: match.start()] + text + ending


def _removes_what_is_absent(remedy: str, given: Given) -> bool:
    """Whether all that the remedy does is to take away flags of vLLM that were not passed."""
    flags = _FLAG.findall(remedy)
    if not _REMOVED_FLAG.search(remedy) or not set(flags) <= _OPTIONAL_FLAGS:
        return False
    return all(given.lacks(name_of(flag)) for flag in flags)


def is_followed(remedy: str, given: Given) -> bool:
    return any(advised.is_followed(given) for advised in advised_in(remedy))


def _already_given(followed: list[Advised], given: Given) -> str:
    flags = [
        advised.flag if advised.test == "is" else f"{advised.flag} {given.value(advised.name)}"
        for advised in followed
    ]
    lines = sorted({given.settings[advised.name].line for advised in followed})
    where = f"line{'s' * (len(lines) > 1)} {_listed([str(line) for line in lines], 'and')}"
    return f"The log shows that the job already had {_listed(flags, 'and')} ({where})."


def _present_values(fix: str, given: Given, said: set[str]) -> list[str]:
    """The job's own values for the flags that the fix says to change."""
    values = []
    for flag in dict.fromkeys(_FLAG.findall(fix)):
        name = name_of(flag)
        value = given.value(name) or ""
        is_shown = _PLAIN_VALUE.fullmatch(value) and not _SECRET.search(name)
        if is_shown and given.has(name) and name not in said:
            values.append(f"{flag} {value}")
    return values


def _not_yet_followed(fix: str, given: Given) -> str:
    fix = _ASIDE.sub(lambda aside: "" if is_followed(aside[1], given) else aside[1], fix)
    kept_sentences = []
    for sentence in sentences(fix):
        kept = [
            remedy
            for remedy in remedies(sentence)
            if not is_followed(remedy, given) and not _removes_what_is_absent(remedy, given)
        ]
        if kept:
            kept_sentences.append(_with_only(sentence, kept))
    text = " ".join(kept_sentences) or _NOTHING_LEFT
    return re.sub(r"^(?:Or|Otherwise|Then) (\w)", lambda match: match[1].upper(), text)


def fitted(fix: str, given: Given) -> str:
    """The fix as plain text, which names what was given already in place of advising it."""
    followed: dict[str, Advised] = {}
    for advised in advised_in(fix):
        if advised.is_followed(given) and advised.is_worth_saying:
            followed.setdefault(advised.name, advised)
    text = _not_yet_followed(fix, given)
    values = _present_values(text, given, set(followed))
    if "--gpu-memory-utilization" in text and given.has("kv_cache_memory_bytes"):
        text += " With --kv-cache-memory-bytes, as here, only that flag sets the cache's size."
    if values:
        text += f" This run had {_listed(values, 'and')}."
    if followed:
        text = f"{_already_given(list(followed.values()), given)} {text}"
    return text
