"""Finding the header among the first rows of a CSV file or a sheet."""

import re
from collections.abc import Sequence
from typing import Any

from shardlab import InputError
from shardlab.batch.options import Options
from shardlab.batch.read import columns
from shardlab.plumbing.suggestions import suggestion

NumberedRow = tuple[int, Sequence[Any]]  # a row's number in the file, and its cells
NONE: NumberedRow = (0, ())  # in place of the header of a table that has none
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 12
ROWS_TO_QUOTE_FROM = 4  # an error quotes the widest of these first rows
_NUMBER = re.compile(r"[\d.,]+")


def sample_size(options: Options) -> int:
    """How many rows `find` needs to see."""
    return SAMPLE_ROWS + (options.header_row or 0)


def filled(cells: Sequence[Any]) -> list[str]:
    """The text of each cell that is not blank."""
    texts = []
    for cell in cells:
        if cell is not None:
            text = str(cell).strip()
            if text:
                texts.append(text)
    return texts


def _is_remark(texts: list[str], number: int, sample: Sequence[NumberedRow]) -> bool:
    """Whether a row is a label and a sentence above a blank row, such as `Prompt,Rate it now`."""
    if len(texts) != 2 or len(texts[1].split()) <= 2:
        return False
    for later_number, cells in sample:
        if later_number > number:
            return not filled(cells)
    return False


def _only_titles_above(texts: list[str], far_widths: list[int], near_widths: list[int]) -> bool:
    """Whether the rows above a possible header are titles, and not data.

    The widths count the filled cells of the rows before and after the last blank row.
    """
    if not far_widths and not near_widths:
        return True
    if any(_NUMBER.fullmatch(text) for text in texts):
        return False
    far_are_titles = all(width <= 2 or width < len(texts) for width in far_widths)
    near_are_titles = all(width == 1 or width < len(texts) for width in near_widths)
    return far_are_titles and near_are_titles


def _candidates(sample: Sequence[NumberedRow], options: Options) -> list[NumberedRow]:
    candidates: list[NumberedRow] = []
    far_widths: list[int] = []
    near_widths: list[int] = []
    rows_above_candidate = 0
    for number, cells in sample:
        texts = filled(cells)
        if not texts:
            far_widths += near_widths
            near_widths = []
            continue
        rows_above = len(far_widths) + len(near_widths)
        if rows_above > MAX_TITLE_ROWS:
            break
        if candidates and rows_above - rows_above_candidate > 1:
            break  # Other rows follow the last candidate, so they are its data.
        if (
            columns.could_be_header(texts, options)
            and not _is_remark(texts, number, sample)
            and _only_titles_above(texts, far_widths, near_widths)
        ):
            candidates.append((number, cells))
            rows_above_candidate = rows_above
        is_comment = texts[0].startswith("#")
        near_widths.append(1 if is_comment else len(texts))
    return candidates


def find(sample: Sequence[NumberedRow], options: Options) -> NumberedRow | None:
    """The widest early row that names a wanted column, and has only titles above it."""
    if not options.header_row:
        return max(_candidates(sample, options), key=_filled_width, default=None)
    for number, cells in sample:
        if number == options.header_row and filled(cells):
            return number, cells
    return None


def may_be_a_sentence(cells: Sequence[Any], options: Options) -> bool:
    """For a row with a space after each comma, such as `Compare form, content, and style`."""
    texts = filled(cells)
    if len(texts) < 2 or columns.named(options):
        return False
    has_certain_name = any(columns.key(text) in columns.CERTAIN for text in texts)
    return not has_certain_name or any(len(text.split()) > 1 for text in texts)


def check_single_column(
    where: str, header: NumberedRow, sample: Sequence[NumberedRow], options: Options
) -> None:
    """In one column, a title looks like data, and a word of the data may look like a header."""
    header_number, header_cells = header
    if (
        options.header_row
        or columns.named(options)
        or any(_filled_width(row) > 1 for row in sample)
    ):
        return
    above = [filled(cells) for number, cells in sample if number < header_number]
    titles = [texts[0] for texts in above if texts and not texts[0].startswith("#")]
    is_one_title = len(titles) == 1 and (
        " " in titles[0] or columns.could_be_header(titles, options)
    )
    is_certain = columns.key(filled(header_cells)[0]) in columns.CERTAIN
    if titles and above[-1] and not (is_one_title and is_certain):
        raise InputError(
            f"{where} has {filled(header_cells)[0]!r} in row {header_number}, which may be a "
            "header or a prompt. If the file has no header, add --header-row 0; otherwise, "
            f"--header-row {header_number}."
        )


def _filled_width(row: NumberedRow) -> int:
    _, cells = row
    return len(filled(cells))


def not_found(where: str, sample: Sequence[NumberedRow], options: Options) -> InputError:
    """The error for a table in which `find` found no header."""
    rows = [filled(cells) for _, cells in sample[:MAX_TITLE_ROWS] if filled(cells)]
    if not rows:
        return InputError(f"{where} is empty. Put a header row and some prompts in it.")
    if options.header_row:
        return InputError(f"{where} has nothing in row {options.header_row}. Check --header-row.")

    top = rows[0]
    starts_with_title = len(rows[0]) == 1 and len(rows[-1]) > 1
    if starts_with_title:
        top = max(rows[:ROWS_TO_QUOTE_FROM], key=len)
    wanted = columns.named(options)
    if wanted:
        return InputError(
            f"{where} has no column {wanted[0]!r}.{suggestion(wanted[0], top)} "
            f"It begins {columns.listed(top)}. If the header is further down, give --header-row."
        )
    return InputError(
        f"{where} has no column named prompt; it begins {columns.listed(top)}. "
        "Name one with --column, or join several with --template. "
        "If the file has no header, add --header-row 0; if it is not a table, --format lines."
    )
