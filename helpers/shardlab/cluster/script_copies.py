"""Telling a learner's unchanged copy of a job script from one that the learner has edited."""

import hashlib
import re
from pathlib import Path

from shardlab.plumbing.paths import COURSE, small_file
from shardlab.teaching import course_copy

SERVE = "serve.sbatch"
BATCH = "batch.sbatch"
_LARGEST_BYTES = 4 * 2**20  # Slurm's own limit for a script
# In a checkout, the learner edits our own file, so it always equals itself. Filling in a site
# keeps such edits, except within the template's blocks. These digests show that they are untouched.
BLOCK_DIGESTS = {
    SERVE: "f7082a7f4f7f00b63b2b4ff13c1a139617661aebafc6fc2caef33252abb8004a",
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
    # An update puts a script beside a kept one as serve.new.sbatch.
    name = re.sub(r"^slurm/|\.new\d*", "", course_copy.written_as(path) or "")
    return name if name in BLOCK_DIGESTS else None
