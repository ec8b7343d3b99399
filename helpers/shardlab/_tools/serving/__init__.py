"""Running servers and scripts that end when the notebook that started them ends."""

from ._log import cache_tokens, cause_in, failure, log_lines
from ._process import Server, new_socket, run, start
from ._share_command import share_command

__all__ = [
    "Server",
    "cache_tokens",
    "cause_in",
    "failure",
    "log_lines",
    "new_socket",
    "run",
    "share_command",
    "start",
]
