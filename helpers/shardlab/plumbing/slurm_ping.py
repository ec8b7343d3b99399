"""Whether a Slurm controller answers."""

import subprocess

_TIMEOUT_S = 5


def controller_is_up(ping: subprocess.CompletedProcess[str]) -> bool:
    """`ping` is the result of `scontrol ping`. One of several controllers is enough."""
    return ping.returncode == 0 or "is UP" in ping.stdout


def slurm_answers() -> bool:
    command = ["scontrol", "ping"]
    try:
        ping = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return controller_is_up(ping)
