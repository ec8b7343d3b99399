"""`shardlab status`."""

from typing import Annotated

EPILOG = "A server is any job of yours that is named vllm-serve, also one that you submit yourself."


def run(job: Annotated[str | None, "its number (default: all)", "JOB"] = None) -> None:
    from shardlab.batch.job import status as batch_jobs
    from shardlab.cluster import servers
    from shardlab.cluster.job_progress import ending

    reports = [servers.report(server) for server in servers.running() if job in (None, server.id)]
    for batch, queued in batch_jobs.active():
        if job in (None, batch.id):
            reports.append(batch.report(queued.tasks))
    if reports:
        print("\n".join(reports))
        return
    ended = batch_jobs.last_ended(job)
    if ended:
        print(ended.ending())
    if not job:
        print("You have no server running.")
    elif not ended:
        print(f"Job {job} is not one of your running servers.")
    last = servers.last()
    if last and job in (None, last.id):
        print(f"The last was job {last.id}. {ending(last.log)}")
