"""`shardlab tunnel`."""

import select
import sys
from typing import TYPE_CHECKING, Annotated

from shardlab import InputError
from shardlab.cli import shared_options as shared

if TYPE_CHECKING:
    from shardlab.cluster import Job

LARGEST_PORT = 65535
RELAY_POLL_MS = 500
EPILOG = (
    "The usual tunnel jumps through the login node to the compute node. "
    "With --through-slurm, a relay on the login node carries all connections through one srun "
    "step, for as long as ssh runs. That needs shardlab on a file system that the nodes share, "
    "and Slurm's commands on the PATH of a non-interactive login. "
    "A job takes that route by itself if node_ssh_port is 0, or if its /tmp is private."
)


def run(
    job: shared.Job = None,
    *,
    port: Annotated[int, "on the laptop", "PORT"] = 8000,
    through_slurm: Annotated[bool, "if the compute node refuses your ssh"] = False,
    relay: Annotated[bool, "be the login node's end of such a tunnel"] = False,
) -> None:
    from shardlab import cluster

    if not 1 <= port <= LARGEST_PORT:
        raise InputError(f"--port must be from 1 to {LARGEST_PORT}, not {port}.")
    server = cluster.find(job)
    if relay:
        _run_relay(server)
    else:
        _print_tunnel(server, port, through_slurm)


def _print_tunnel(job: "Job", port: int, through_slurm: bool) -> None:
    from shardlab.cluster import reaching

    print(reaching.ssh_command(job, port, through_slurm))
    if reaching.pretend_laptop(job):
        print(
            "That runs on the practice cluster's pretend laptop. Put the same prefix before curl.",
            file=sys.stderr,
        )
    api = f"http://127.0.0.1:{port}/v1"
    print(f"Paste that on your laptop and leave it running. The API is then {api}", file=sys.stderr)


def _run_relay(job: "Job") -> None:
    """Be the login node's end of a tunnel, until ssh or the job ends."""
    from shardlab.cluster import reaching

    relay = reaching.open_relay(job)
    try:
        print(f"The tunnel to job {job.id} is open. Ctrl-C closes it.", flush=True)
        output_closed = select.poll()  # our output closes when ssh ends
        output_closed.register(sys.stdout, select.POLLERR | select.POLLHUP)
        while relay.running:
            if output_closed.poll(RELAY_POLL_MS):
                return
    finally:
        relay.stop()
    print(f"Job {job.id} has ended, so the tunnel is closed.")
