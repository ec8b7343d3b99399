"""Plain text as prompts: one in each line, or one in each paragraph."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise

from shardlab import InputError
from shardlab.batch.notes import Notify
from shardlab.batch.read.formats.text_file import Text
from shardlab.batch.request import Record

SAMPLE_LINES = 2000
_RULE = re.compile(r"[-=_*]{3,}")


def _is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line.strip()))


def _is_divider(line: str) -> bool:
    return line.isspace() or _is_rule(line)


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """The runs of lines between blank lines or rules."""
    for is_divider, block in groupby(lines, _is_divider):
        if not is_divider:
            yield list(block)


def _has_hanging_indent(block: list[str]) -> bool:
    if block[0][0].isspace():
        return False
    return any(line.startswith(("  ", "\t")) for line in block)


def _has_continued_sentence(block: list[str]) -> bool:
    for line, next_line in pairwise(block):
        if line.rstrip().endswith((":", ",")):
            return True
        if line[0].isupper() and not next_line[0].isupper():
            return True
    return False


def _may_be_paragraphs(text: Text) -> bool:
    lines = list(islice(text.lines(), SAMPLE_LINES))
    blocks = list(_blocks(lines))
    long_blocks = [block for block in blocks if len(block) > 1]
    if any(map(_has_hanging_indent, blocks)):
        return True
    if long_blocks and any(map(_is_rule, lines)):
        return True
    if len(blocks) > 1 and any(map(_has_continued_sentence, blocks)):
        return True
    return len(blocks) > 2 and len(long_blocks) > len(blocks) / 2


def _refuse_rules(text: Text) -> None:
    for number, line in enumerate(text.lines(), start=1):
        if _is_rule(line):
            raise InputError(
                f"{text.path}, line {number}, may be a prompt or a line that divides prompts. If "
                "each line is a prompt, add --format lines. If it divides them, add "
                "--format paragraphs."
            )


def _line_records(text: Text, notify: Notify, as_reader_2: bool) -> Iterator[Record]:
    dividers = 0
    between_prompts = 0
    for line in text.lines():
        if line.isspace() or (as_reader_2 and _is_rule(line)):
            dividers += 1
        else:
            between_prompts = dividers
            yield {"prompt": line.strip()}
    if between_prompts:
        notify(
            f"{text.path.name}: blank lines are not rows ({between_prompts:,} here), so "
            "the output's rows do not have the numbers of the lines."
        )


def records(
    text: Text, file_format: str | None, notify: Notify, as_reader_2: bool
) -> Iterator[Record]:
    if file_format == "paragraphs":
        return ({"prompt": "".join(block).rstrip()} for block in _blocks(text.lines()))
    if file_format is None:
        if _may_be_paragraphs(text):
            raise InputError(
                f"{text.path} seems to have prompts of several lines. "
                "Give --format lines, or --format paragraphs with a blank line between prompts."
            )
        if not as_reader_2:
            _refuse_rules(text)
        notify(f"{text.path.name} is read as one prompt a line.")
    return _line_records(text, notify, as_reader_2)
