"""Telling a learner's unchanged copy of a job script from one that the learner has edited."""

import hashlib
import re
from pathlib import Path

from shardlab._basics.paths import COURSE, small_file

SERVE = "serve.sbatch"
BATCH = "batch.sbatch"
_LARGEST_BYTES = 4 * 2**20  # Slurm's own limit for a script
# The scripts of earlier releases, which `shardlab lessons` never overwrites in a learner's copy.
_EARLIER_SCRIPTS = {
    "65895e06ac82aae13e8a6ee7420b3874c96de8235a7d6b6e45e92e8a56800172": SERVE,
    "e2b8b0b2cabdab33064059c3c123784eb03fe0ea136a9faccc85fe18e10232e2": BATCH,
}
# In a checkout, the learner edits our own file, so it always equals itself. Filling in a site
# keeps such edits, except within the template's blocks. These digests show that they are untouched.
BLOCK_DIGESTS = {
    SERVE: "dd70e7a1108084c4d4b2b94aed8fb7ffbdfdea68d4dbf015d2bf6c69c4fb5fa4",
    BATCH: "e7c5bbf6475f16fb4034b007971dda742194b035b3e65ef99de91b4c96c5a4f3",
}
_BLOCK = re.compile(rb"# template: block.*?# template: endblock", re.DOTALL)


def block_digest(script: bytes) -> str:
    return hashlib.sha256(b"".join(_BLOCK.findall(script))).hexdigest()


def original_of(path: Path) -> str | None:
    """SERVE or BATCH if `path` is an unchanged copy of that script, whatever its name."""
    script = small_file(path, _LARGEST_BYTES, "Name the job script, such as ../slurm/serve.sbatch.")
    for name, digest in BLOCK_DIGESTS.items():
        if script == (COURSE / "slurm" / name).read_bytes() and block_digest(script) == digest:
            return name
    return _EARLIER_SCRIPTS.get(hashlib.sha256(script).hexdigest())
