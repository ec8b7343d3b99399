"""`shardlab stop`."""

from typing import Annotated


def run(
    job: Annotated[str | None, "its number; without one, your only server", "JOB"] = None,
    *,
    all: Annotated[bool, "all your servers, but no batch"] = False,
) -> None:
    from shardlab.batch.job import status as batch_jobs
    from shardlab.cluster import servers

    batches = {batch.id: queued for batch, queued in batch_jobs.active()}
    if job in batches:
        batches.pop(job).cancel()
        print(f"Job {job} is cancelled. Its answers are kept, and the same command continues.")
        if not all:
            return
    for number in batches:
        print(f"A job of shardlab batch goes on. End it with: shardlab stop {number}")
    running = servers.running()
    if not running and (all or not job):
        print("You have no server running.")
        return
    for server in running if all else [servers.choose(running, job)]:
        server.cancel()
        print(f"Job {server.id} has ended, and its GPUs are free.")
