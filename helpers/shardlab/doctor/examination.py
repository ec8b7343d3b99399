"""What the probes of one examination share: the named models, the deadline and commands' output."""

import subprocess
import time
from concurrent.futures import Future

_Completed = subprocess.CompletedProcess[str]

_USABLE_SHARE_OF_TIME = 0.9  # so that a command is killed before the report is due
_SHORTEST_TIMEOUT_S = 0.01


class Examination:
    def __init__(self, models: list[str], timeout_s: float) -> None:
        self.models = models
        self.deadline = time.monotonic() + timeout_s
        self._commands: dict[tuple[str, ...], Future[_Completed]] = {}

    @property
    def seconds_left(self) -> float:
        """How long a command or a request may take, if it starts now."""
        until_deadline_s = self.deadline - time.monotonic()
        return max(_SHORTEST_TIMEOUT_S, _USABLE_SHARE_OF_TIME * until_deadline_s)

    def run(self, *command: str) -> _Completed:
        """Run a command only once, however many probes ask. Its errors are in `stdout` too."""
        new_future: Future[_Completed] = Future()
        future = self._commands.setdefault(command, new_future)  # one thread wins
        if future is new_future:
            try:
                future.set_result(self._run_now(command))
            except Exception as error:
                future.set_exception(error)
        return future.result()

    def _run_now(self, command: tuple[str, ...]) -> _Completed:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=self.seconds_left,
        )
