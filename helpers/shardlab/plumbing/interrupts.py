"""Let an import finish before an interrupt stops the cell.

transformers imports large libraries on their first use, in the middle of a cell. An interrupted
import leaves such a library half loaded, and it then fails until the kernel restarts.
"""

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import NoReturn

_IMPORT_SYSTEM = "<frozen importlib._bootstrap>"


def _importer(running: FrameType | None) -> FrameType | None:
    """The frame that waits for the outermost import in progress, if there is such an import."""
    importer = None
    for frame, _ in traceback.walk_stack(running):
        if frame.f_code.co_filename == _IMPORT_SYSTEM:
            importer = frame.f_back
    return importer


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _on_signal(_number: int, running: FrameType | None) -> None:
    importer = _importer(running)
    if importer is None:
        raise KeyboardInterrupt
    # A second interrupt acts at once, because an import can hang on a network file system.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python calls a frame's trace function before its next step, but only while tracing is on.
    # An exception from that function turns tracing off again.
    importer.f_trace = _interrupt
    sys.settrace(lambda *_: None)


def wait_for_imports(_cell: object = None) -> None:
    """Call this before each cell, because the kernel sets Python's own handler again each time."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_signal)
