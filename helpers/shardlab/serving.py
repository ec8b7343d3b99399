"""Running servers and scripts that end when the notebook that started them ends.

    socket = serving.new_socket()
    server = serving.start(["vllm", "serve", MODEL, "--uds", socket], log="server.log")
    server.wait_until_ready()
    print(serving.cache_tokens("server.log"))
    server.stop()

`subprocess.Popen` alone would leave vLLM and its workers on the GPU if the kernel were killed. So
each command runs under plumbing/lifeline.py, which watches the kernel.
"""

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import httpx

from shardlab import InputError, ShardlabError
from shardlab.diagnosis import explain
from shardlab.plumbing import lifeline
from shardlab.plumbing.paths import exists, private_folder
from shardlab.plumbing.secrets import redact

__all__ = ["Server", "cache_tokens", "log_lines", "new_socket", "run", "start"]

_HEALTH_POLL_S = 0.5
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PREFIX = re.compile(r"(\(\w[\w-]* pid=\d+\) )?((INFO|WARNING|ERROR) [\d-]+ [\d:]+ \[[^]]*\] ?)?")
_LAST_LINES_SHOWN = 5

_socket_folders: set[Path] = set()  # those from `new_socket`; no other folder is ever removed
_server_by_log: dict[Path, "Server"] = {}


def new_socket() -> Path:
    """A path for `vllm serve --uds`, in a new folder that only you can enter.

    The folder is removed when its server ends.
    """
    folder = private_folder()
    _socket_folders.add(folder)
    return folder / "api.sock"


def start(
    command: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    log: str | os.PathLike[str],
) -> "Server":
    """Start a command in the background.

    Args:
        command: The program and its arguments.
        env: Variables to add to this process's own.
        log: The file for all that the command prints. An earlier command with the same log is
            stopped first, so a cell that is run twice leaves only one server.
    """
    words = [os.fspath(word) for word in command]
    log_path = _log_path(log)
    earlier = _server_by_log.pop(log_path.resolve(), None)
    if earlier:
        earlier.stop()

    variables = os.environ | {"PYTHONUNBUFFERED": "1"}
    uds = _value_of("--uds", words)
    socket = Path(uds) if uds else None
    folder_to_remove = ""
    if socket and socket.parent in _socket_folders:
        if not socket.parent.exists():  # it was removed with an earlier server
            socket.parent.mkdir(mode=0o700)
        folder_to_remove = str(socket.parent)
        variables["VLLM_RPC_BASE_PATH"] = folder_to_remove  # vLLM's own sockets go there too
    variables.update(env or {})

    with log_path.open("wb") as file:
        process = lifeline.spawn(
            words, os.getpid(), folder_to_remove, env=variables, stdout=file, stderr=file
        )
    server = Server(process, socket, log_path, _value_of("--port", words))
    _server_by_log[log_path.resolve()] = server
    return server


def run(
    command: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    log: str | os.PathLike[str],
) -> str:
    """Run a command to its end, and return its standard output.

    Args:
        command: The program and its arguments.
        env: Variables to add to this process's own.
        log: The file for its standard error, and for vLLM's own messages.

    Raises:
        ShardlabError: If the command fails. The message names the cause that the log shows.
    """
    words = [os.fspath(word) for word in command]
    log_path = _log_path(log)
    folder = str(private_folder())
    variables = os.environ | {
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_RPC_BASE_PATH": folder,
    }
    variables.update(env or {})
    with log_path.open("wb") as file:
        process = lifeline.spawn(
            words, os.getpid(), folder, env=variables, stdout=subprocess.PIPE, stderr=file
        )
    try:
        output, _ = process.communicate()
    finally:
        process.terminate()  # it is still running if the cell was interrupted
        process.wait()
    if process.returncode:
        program = " ".join(words[:2])
        raise failure(f"{program} failed.", log_path)
    return output.decode(errors="replace")


class Server:
    """A running command. `start` makes one.

    Attributes:
        socket: The path after its --uds, if it has that flag.
        log: The file with all that it has printed.
    """

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        socket: Path | None,
        log: Path,
        port: str | None = None,
    ) -> None:
        self._process = process
        self.socket = socket
        self._port = port
        self.log = log
        self._started = time.monotonic()

    @property
    def running(self) -> bool:
        """Whether the command has not ended yet."""
        return self._process.poll() is None

    @property
    def _age_s(self) -> float:
        return time.monotonic() - self._started

    def _healthy(self) -> bool:
        transport = httpx.HTTPTransport(uds=str(self.socket) if self.socket else None)
        host = "localhost" if self.socket else f"127.0.0.1:{self._port}"
        with httpx.Client(transport=transport, trust_env=False) as client:
            try:
                return client.get(f"http://{host}/health").status_code == httpx.codes.OK
            except httpx.TransportError:
                return False

    def _poll_health(self, timeout_s: float, servers: Sequence["Server"]) -> None:
        while not self._healthy():
            for server in servers:
                if not server.running:
                    raise failure("The server ended while starting.", server.log)
            if self._age_s > timeout_s:
                what = f"The server was not ready after {timeout_s:.0f} s; raise timeout_s."
                raise failure(what, self.log)
            time.sleep(_HEALTH_POLL_S)

    def wait_until_ready(self, timeout_s: float = 900, also: Sequence["Server"] = ()) -> None:
        """Ask /health until the server answers. If that fails or is interrupted, stop the server.

        Args:
            timeout_s: The most seconds, counted from the server's start.
            also: Other parts of the same service. If one of them ends, all are stopped.
        """
        if self.socket is None and self._port is None:
            raise InputError(
                "This command has no --uds or --port, so there is nothing to ask. "
                "Add --uds with a socket from new_socket()."
            )
        servers = (self, *also)
        try:
            self._poll_health(timeout_s, servers)
        except BaseException:
            for server in servers:
                server.stop()
            raise
        print(f"ready after {self._age_s:.0f} s")

    def wait(self, timeout_s: float = 900) -> int:
        """Wait until the command ends, and return its exit status.

        Args:
            timeout_s: After this many seconds the command is stopped, and an error is raised.
        """
        try:
            return self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            what = f"The command was still running after {timeout_s:.0f} s, so it was stopped."
            raise failure(what, self.log) from None
        finally:
            self.stop()

    def stop(self) -> None:
        """End the command and every process it started. Returns once they are gone."""
        self._process.terminate()
        self._process.wait()


def log_lines(log: str | os.PathLike[str], pattern: str = "") -> list[str]:
    """Lines of a log, without colours, process ids and time stamps.

    Args:
        log: The log's file. If it does not exist yet, there are no lines.
        pattern: A regular expression that a line must contain. The default gives all lines.
    """
    if not exists(log):
        return []
    matching = []
    for raw_line in Path(log).read_text(errors="replace").splitlines():
        line = _PREFIX.sub("", _COLOUR.sub("", raw_line))
        if line.strip() and re.search(pattern, line):
            matching.append(line)
    return matching


def cache_tokens(log: str | os.PathLike[str]) -> int:
    """How many tokens the KV cache holds, as vLLM reported at start-up.

    Args:
        log: The log of a server that is ready.
    """
    for line in log_lines(log):
        found = re.search(r"KV cache size: ([\d,]+) tokens", line)
        if found:
            return int(found[1].replace(",", ""))
    raise ShardlabError(f"{log} has no 'KV cache size' line. Wait until the server is ready.")


def cause_in(log: Path) -> str:
    """The root cause of a failure, its fix, and where the log is.

    The log's last lines are shown only if no cause is found: they are usually a consequence.
    """
    findings = explain(log) if exists(log) else ()
    if findings:
        cause = str(findings[0])
    else:
        last_lines = log_lines(log)[-_LAST_LINES_SHOWN:]
        cause = redact("\n".join(["Last lines:", *last_lines]))
    return f"{cause}\nThe whole log is {log}"


def failure(what: str, log: Path) -> ShardlabError:
    """An error that says `what` happened, and then the cause that the log shows."""
    return ShardlabError(f"{what}\n{cause_in(log)}")


def _log_path(log: str | os.PathLike[str]) -> Path:
    """The log's path, with its folder made."""
    path = Path(log)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _value_of(flag: str, words: list[str]) -> str | None:
    """The value in `--flag VALUE` or `--flag=VALUE`. As in vLLM, the last one counts."""
    value = None
    for word, next_word in pairwise([*words, ""]):
        if word == flag:
            value = next_word or None
        elif word.startswith(f"{flag}="):
            value = word.removeprefix(f"{flag}=")
    return value
