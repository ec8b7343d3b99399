"""The keeper process of lease.py. Usage: python lease_keeper.py PARENT_PID FILE JOB_ID"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

RENEW_S = 2


def main(parent_pid: str, file: str, job_id: str) -> None:
    session_ends = threading.Event()  # Slurm and JupyterHub send SIGTERM before they kill
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: session_ends.set())
    lease = Path(file)
    while os.getppid() == int(parent_pid) and not session_ends.is_set():
        with contextlib.suppress(OSError):  # a busy file system may take the next one
            lease.write_text(f"{time.time()}\n")
        session_ends.wait(RENEW_S)
    subprocess.run(["scancel", job_id])
    lease.unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
