"""When a cell fails because the cells ran in another order, say which cell to run.

The advice comes from the cells that the kernel has run so far, so it suits an edited lesson too.
"""

import re
import subprocess
import symtable
import sys
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from shardlab import InputError
from shardlab.plumbing import interrupts

_STARTS_A_SERVER = re.compile(r"serving\.start\(|\.submit\(")
_CONNECTION_ERRORS = ("ConnectError", "APIConnectionError", "RemoteProtocolError", "ReadError")
_CURL_CANNOT_CONNECT = 7
_NUMBER_WITH_COMMAS = re.compile(r"\b\d{1,3}(,\d{3})+\b")
_QUOTED_CHARACTERS = 60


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
    return (
        f"`{name}` is not defined: check its spelling, "
        "or choose Run > Run All Above Selected Cell to run the cells that you have skipped."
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
            if _STARTS_A_SERVER.search(cell):
                return (
                    f"The server has been stopped, or its job has ended: run {_name_of(cell)} "
                    "again, and then the cells from there to this one."
                )
    return None


def _show(
    shell: Any,
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType,
    tb_offset: int | None = None,
) -> None:
    # IPython's history holds each cell as plain Python, with the one that runs now at its end.
    sentence = advice(error, shell.history_manager.input_hist_parsed)
    if sentence:
        shell.showtraceback((InputError, InputError(sentence), traceback), tb_offset=tb_offset)
    else:
        shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)


def _explain_commas(result: Any) -> None:
    """Python refuses 1,048,576 before the cell runs, with a message about octal numbers."""
    error = getattr(result, "error_before_exec", None)
    number = _NUMBER_WITH_COMMAS.search(getattr(error, "text", None) or "")
    if number and "leading zeros" in str(error):
        print(f"Python needs that number without commas: write {number[0].replace(',', '_')}.")


def install() -> None:
    """Give this advice in the running notebook, if there is one, and protect its imports."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        shell.set_custom_exc((Exception,), _show)
        shell.events.register("pre_run_cell", interrupts.wait_for_imports)
        shell.events.register("post_run_cell", _explain_commas)
