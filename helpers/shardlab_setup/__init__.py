"""What `make setup` runs.

It starts before anything is installed, so it uses the standard library alone. It makes:

    .venv-cpu, .venv-cuda   the environments; a GPU build gets the CPU one beside it
    .venv                   a link to the one in use
    .tools                  uv and its cache, the remembered TARGET, the practice cluster's programs

Each target of make adds its packages to the same environment, and removes none.
When nothing is missing, no target needs the package index.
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
