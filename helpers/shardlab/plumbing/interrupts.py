"""Notice an interrupt that stops an import, which can leave a library half loaded.

Such a library fails until the kernel restarts, with errors that do not name this cause. We look at
the signal itself, because an extension module may turn the KeyboardInterrupt into another error.
"""

import signal
import threading
import traceback
from types import FrameType

_IMPORT_SYSTEM = "<frozen importlib._bootstrap>"


class ImportWatch:
    """`stopped_an_import` becomes True when that happens, and stays so."""

    def __init__(self) -> None:
        self.stopped_an_import = False

    def _on_signal(self, _number: int, running: FrameType | None) -> None:
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(running)}
        self.stopped_an_import |= _IMPORT_SYSTEM in files
        raise KeyboardInterrupt

    def before_cell(self, _cell: object) -> None:
        """The kernel sets Python's own handler again for each cell."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_signal)
