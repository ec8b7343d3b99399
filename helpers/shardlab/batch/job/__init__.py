"""--site: a batch as a Slurm job. submission.py makes the job, and status.py follows it."""
