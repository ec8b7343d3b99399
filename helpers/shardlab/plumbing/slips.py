"""An IPython extension that answers a learner's slip with a way out, in place of a traceback.

The lessons' kernel loads it as it starts. In any other kernel, `lesson.start` loads it.
"""

import asyncio
import re
import sys
from types import TracebackType
from typing import Any

from shardlab import InputError
from shardlab.plumbing import cell_order
from shardlab.plumbing.interrupts import ImportWatch

_INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError)  # a cell with `await` is cancelled
STOPPED = "You stopped this cell. Run it again before you go on."
_RESTART = (
    "A cell was stopped while Python was importing a library, which may now be half loaded. "
    "Restart the kernel: choose Kernel > Restart Kernel and Run up to Selected Cell."
)
_NUMBER_WITH_COMMAS = re.compile(r"\b\d{1,3}(,\d{3})+\b")

_imports = ImportWatch()


def _show(
    shell: Any,
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType,
    tb_offset: int | None = None,
) -> None:
    cells = shell.history_manager.input_hist_parsed  # as plain Python, the running one last
    if isinstance(error, _INTERRUPTS):
        error = InputError(_RESTART if _imports.stopped_an_import else STOPPED)
    elif advice := cell_order.advice(error, cells):
        kind, error = InputError, InputError(advice)
    elif _imports.stopped_an_import:
        error.add_note(f"\n{_RESTART}")
    shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)


def _explain_commas(result: Any) -> None:
    """Python refuses 1,048,576 before the cell runs, with a message about octal numbers."""
    error = getattr(result, "error_before_exec", None)
    number = _NUMBER_WITH_COMMAS.search(getattr(error, "text", None) or "")
    if number and "leading zeros" in str(error):
        print(f"Python needs that number without commas: write {number[0].replace(',', '_')}.")


def load_ipython_extension(shell: Any) -> None:
    shell.set_custom_exc((Exception, *_INTERRUPTS), _show)
    shell.events.register("pre_run_cell", _imports.before_cell)
    shell.events.register("post_run_cell", _explain_commas)


def install() -> None:
    """Load the extension in the running notebook, if there is one. It is loaded only once."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        shell.extension_manager.load_extension(__name__)
