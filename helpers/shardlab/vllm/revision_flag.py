"""vLLM's --revision, which is the same thing as ours.

That one flag is enough. vLLM takes the tokenizer from the same revision, and so does transformers
for the model's own code. Offline, vLLM replaces the Hub id with that revision's folder.
--code-revision would do harm: it also applies to code that the model takes from another repository.
"""

from dataclasses import replace

from shardlab import InputError
from shardlab.vllm.commands import grouped
from shardlab.vllm.engine_options import EngineOptions

_FLAG = "--revision"
_SHORTEST_ABBREVIATION = "--rev"  # no other flag of vLLM starts like this


def _is_revision(group: list[str]) -> bool:
    name = group[0].replace("=", " ").partition(" ")[0]
    return name.startswith(_SHORTEST_ABBREVIATION) and _FLAG.startswith(name)


def _value(group: list[str]) -> str:
    flag, *values = group
    if "=" in flag:
        values.insert(0, flag.partition("=")[2])
    if len(values) != 1:
        raise InputError(f"vLLM's {_FLAG} takes one value. Write it as two words: {_FLAG} REV")
    return values[0]


def one_revision(options: EngineOptions, revision: str | None) -> str | None:
    """The revision that our own option or the flags in `options` ask for. They must agree."""
    asked = {_value(group) for group in grouped(options.other_flags) if _is_revision(group)}
    if revision is not None:
        asked.add(revision)
    if len(asked) > 1:
        raise InputError(
            f"{_FLAG} is given with {len(asked)} different values. Keep only one. Look before and "
            "after the two dashes, and in the site file's vllm_flags if you use a site."
        )
    return asked.pop() if asked else None


def with_revision(options: EngineOptions, revision: str | None) -> EngineOptions:
    """`options` with the flag once, in the spelling that the job scripts look for."""
    flags = [_FLAG, revision] if revision else []
    others = [group for group in grouped(options.other_flags) if not _is_revision(group)]
    words = [word for group in others for word in group]
    return replace(options, other_flags=(*words, *flags))
