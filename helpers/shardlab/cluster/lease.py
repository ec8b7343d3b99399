"""Ending a job when the process that submitted it ends, even if that process is killed.

A keeper process runs scancel. It may be killed too, with the whole of a JupyterHub session. So it
also keeps changing a file, and the job script ends itself when that file stops changing.
"""

import os
import subprocess
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_KEEPER = Path(__file__).with_name("lease_keeper.py")


@dataclass(frozen=True)
class Lease:
    keeper: subprocess.Popen[bytes]
    file: Path

    def release(self) -> None:
        """For a job that has ended: stop the keeper, with no scancel."""
        self.keeper.kill()
        self.keeper.wait()
        self.file.unlink(missing_ok=True)


def lease_file() -> Path:
    """A new name in the folder of the job's log, which this machine and the nodes both see."""
    return Path(f".lease-{uuid.uuid4().hex[:12]}").absolute()


def hold(file: Path, job_id: str, env: Mapping[str, str]) -> Lease:
    # In a session of its own, the keeper misses the signals that interrupt or kill a kernel.
    keeper = subprocess.Popen(
        [sys.executable, "-P", _KEEPER, str(os.getpid()), file, job_id],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return Lease(keeper, file)
