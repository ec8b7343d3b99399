#!/bin/sh
# Slurm runs this before each task, and gives the task the variable that it prints: the task's host name.
echo "export NSS_WRAPPER_HOSTNAME=$SLURMD_NODENAME"
