#% if stands_alone
# In shardlab's repository, this file is assembled from slurm/parts: edit those. In your own copy, edit this file.
#% endif
