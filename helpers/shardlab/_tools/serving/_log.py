"""Reading vLLM's log."""

import os
import re
from pathlib import Path

from shardlab._basics.errors import ShardlabError
from shardlab._basics.paths import exists
from shardlab._basics.secrets import redact
from shardlab._knowledge.diagnosis import explain

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PREFIX = re.compile(r"(\(\w[\w-]* pid=\d+\) )?((INFO|WARNING|ERROR) [\d-]+ [\d:]+ \[[^]]*\] ?)?")
_LAST_LINES_SHOWN = 5


def log_lines(log: str | os.PathLike[str], pattern: str = "") -> list[str]:
    """The lines that match a regular expression, without colours, process ids and time stamps."""
    if not exists(log):
        return []
    matching = []
    for raw_line in Path(log).read_text(errors="replace").splitlines():
        line = _PREFIX.sub("", _COLOUR.sub("", raw_line))
        if line.strip() and re.search(pattern, line):
            matching.append(line)
    return matching


def cache_tokens(log: str | os.PathLike[str]) -> int:
    """How many tokens the KV cache holds, as vLLM reported at start-up."""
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
    return ShardlabError(f"{what}\n{cause_in(log)}")
