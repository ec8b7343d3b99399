"""--site: a batch as a Slurm job."""
