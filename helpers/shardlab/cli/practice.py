"""`shardlab practice`."""

from typing import Annotated

from shardlab import InputError

EPILOG = (
    "The nodes are node1 and node2. Each claims 32 cores and four GPUs, but jobs run on the CPU. "
    "They share this machine's files. There is no sacct, so use scontrol show job. "
    "A job script that replaces PATH loses this cluster's srun and vllm. "
    "In namespaces, each node has its own network without internet, and eth1 has 25 Mbit/s "
    "if tc and the kernel's sch_tbf are there. With an sshd, laptop COMMAND runs a command in a "
    "network that reaches only the login node. "
    "On loopback, each cluster has its own addresses, so a class can run thirty on one node."
)


def run(
    action: Annotated[str, "start, stop or status", "ACTION"],
    *,
    private_tmp: Annotated[
        bool, "with start: give jobs a /tmp that ssh to their node does not see, as some sites do"
    ] = False,
) -> None:
    # argparse's own check would come first, and would show the value of an unknown option.
    if action not in ("start", "stop", "status"):
        raise InputError(f"shardlab practice takes start, stop or status, not {action!r}.")
    from shardlab.cluster.practice import detached

    if action == "stop":
        _stop()
        return
    if action == "start":
        detached.start(private_tmp)
    cluster = detached.find()
    if cluster:
        print(detached.instructions(cluster))
    else:
        print("No practice cluster is running. Start one with: shardlab practice start")


def _stop() -> None:
    from shardlab.cluster.practice import detached

    if detached.stop():
        print(
            "The practice cluster has stopped. "
            "From now on, sbatch means this machine's real Slurm, if it has one."
        )
    else:
        print("No practice cluster is running.")
