"""Recognising the file of a progress folder that has a digest of whole rows, and none of prompts.

Those are the folders with `reader` 2 (release 2eace0f) or no `reader` (6cb2f68).
"""

from dataclasses import replace
from typing import NamedTuple

from shardlab import InputError
from shardlab.batch.options import PROMPT_OPTIONS, Options
from shardlab.batch.progress.run_identity import Identity
from shardlab.batch.read import input_file
from shardlab.batch.read.input_file import Input
from shardlab.batch.read.prompts import Prompts
from shardlab.batch.read.rows import Rows

_READ_DIFFERENTLY = "Some of its prompts were left out, or reached the model altered."


class Recognised(NamedTuple):
    empty_numbers: list[int]  # as that release numbered the rows
    misreading: str | None = None  # why its prompts were not those of the file


def _ignore(note: str) -> None:
    """The notes on the file have been shown already."""


def _as_reader_2(source: Input, options: Options, digest: str) -> Rows | None:
    """The rows as that reader saw them, if those have the digest."""
    if not options.row_settings:
        options = replace(options, row_settings="off")
    try:
        with input_file.read(source.path, options, _ignore, as_reader_2=True) as then:
            if then.digest == digest:
                return Rows(then, Prompts(then, options, _ignore), options.max_new_tokens)
    except InputError:  # That reader refuses this file, so the folder is of another one.
        pass
    return None


def _has_same_options(earlier: Identity, options: Options, names: tuple[str, ...]) -> bool:
    return all(earlier.get(name) == options.of_prompts.get(name) for name in names)


def recognise(
    earlier: Identity, source: Input, options: Options, prompts: Prompts, rows: Rows
) -> Recognised | None:
    """None if the folder has answers to another file, or to other prompts made of this one."""
    is_first_reader = "reader" not in earlier
    if _has_same_options(earlier, options, PROMPT_OPTIONS):
        digest = earlier.get("input", "")
        then = rows if digest == source.digest else _as_reader_2(source, options, digest)
        if then and then.digest != rows.digest:
            return Recognised([], _READ_DIFFERENTLY)
        if then:
            return Recognised(then.empty_numbers, prompts.correction() if is_first_reader else None)
    but_for_column = tuple(name for name in PROMPT_OPTIONS if name != "column")  # it may be new
    is_corrected = is_first_reader and source.corrections and earlier.get("input") != source.digest
    if is_corrected and _has_same_options(earlier, options, but_for_column):
        return Recognised([], source.corrections[0])
    return None
