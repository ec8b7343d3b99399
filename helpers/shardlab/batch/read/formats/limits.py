"""How large a table may be."""

from shardlab import InputError

MAX_COLUMNS = 2000
SHEET_ROWS = 2**20
SHEET_COLUMNS = 2**14
SHEET_CELL_CHARACTERS = 2**15 - 1


def too_wide(where: object) -> InputError:
    return InputError(
        f"{where} has over {MAX_COLUMNS:,} columns. Give each prompt its own row, and save only "
        "the columns that you need."
    )
