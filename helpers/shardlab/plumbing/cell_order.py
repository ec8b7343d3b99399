"""When a cell fails because the cells ran in another order, say which cell to run.

The advice comes from the cells that the kernel has run so far, so it suits an edited lesson too.
"""

import re
import subprocess
import symtable
from collections.abc import Sequence

SERVER_MARK = "# Start the server"  # a lesson begins that cell with these words
_CONNECTION_ERRORS = ("ConnectError", "APIConnectionError", "RemoteProtocolError", "ReadError")
_CURL_CANNOT_CONNECT = 7
_QUOTED_CHARACTERS = 60
_RUN_ABOVE = "choose Run > Run All Above Selected Cell"


def assigned_names(cell: str) -> set[str]:
    """The notebook's variables that this Python code sets."""
    try:
        symbols = symtable.symtable(cell, "cell", "exec").get_symbols()
    except SyntaxError:
        return set()
    deleted = re.findall(r"(?m)^del (.*)", cell)
    names = {
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    }
    only_deleted = {name.strip() for line in deleted for name in line.split(",")}
    return {name for name in names if name not in only_deleted or re.search(rf"\b{name} =", cell)}


def _name_of(cell: str) -> str:
    first_line = cell.strip().split("\n")[0]
    return f"the cell that starts with `{first_line[:_QUOTED_CHARACTERS]}`"


def _for_missing_name(name: str, earlier_cells: Sequence[str]) -> str:
    for cell in earlier_cells:
        if name in assigned_names(cell):
            return f"`{name}` was freed, or its cell did not finish: run {_name_of(cell)} again."
    if not any(map(assigned_names, earlier_cells)):
        return (
            f"`{name}` is not defined. This kernel has just started, and so it has no variables: "
            f"{_RUN_ABOVE}, and then run this cell again."
        )
    return (
        f"`{name}` is not defined: check its spelling. "
        f"If you have skipped cells or restarted the kernel, {_RUN_ABOVE}."
    )


def _cannot_connect(error: BaseException) -> bool:
    if isinstance(error, subprocess.CalledProcessError):
        return error.returncode == _CURL_CANNOT_CONNECT and "curl" in str(error.cmd)
    return type(error).__name__ in _CONNECTION_ERRORS


def advice(error: BaseException, cells: Sequence[str]) -> str | None:
    """One sentence on what to run, or None. The last of `cells` is the one that failed."""
    *earlier_cells, failed_cell = cells
    if type(error) is NameError and error.name:
        other_cells = [cell for cell in earlier_cells if cell != failed_cell]
        return _for_missing_name(error.name, other_cells)
    if _cannot_connect(error):
        for cell in reversed(earlier_cells):
            if cell.lstrip().startswith(SERVER_MARK):
                return (
                    "No server answers there. If the lesson's server or its job has ended, run "
                    f"{_name_of(cell)} again, and then the cells from there to this one."
                )
    return None
