"""What `make setup` runs.

It starts before anything is installed, so it uses the standard library alone.
"""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


class SetupError(Exception):
    """Set-up cannot go on. The message names the cause and the way out."""


def announce(message: str) -> None:
    print(f"[shardlab] {message}", flush=True)
