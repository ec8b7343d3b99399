# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.
