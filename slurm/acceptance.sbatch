#!/bin/bash
# Test a new cluster or image in a few minutes: the transport, the all-reduce bandwidth, and a model's speed.
# Submit: sbatch --export=ALL --account=ACCOUNT --partition=PARTITION THIS_FILE     The report is acceptance-JOBID.log.
# It needs shardlab on PATH, and runs the job that `shardlab script MODEL --acceptance` prints, on the nodes that it got.
# If you have a site file, submit that command's job in place of this one.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=00:20:00
#SBATCH --output=acceptance-%j.log

MODEL=${MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}
FLAGS=${FLAGS:---max-model-len 1024}  # for vllm serve
RUN=${RUN:-}                          # for a container: apptainer exec --nv --bind /scratch vllm.sif
FABRIC=${FABRIC:-}                    # the fast network, such as ib0; empty: follow the node names
TP=${TP:-}                            # empty: the GPUs of a node
GPU=${GPU:-}                          # its name for the estimate; empty: ask torch

# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

set -euo pipefail
[[ -n ${SLURM_JOB_ID:-} ]] || fail "this is a job script. Submit it: sbatch $0"
command -v shardlab >/dev/null || fail "shardlab is not on PATH. Activate its environment, and give sbatch --export=ALL."
read -ra flags <<<"$FLAGS"
read -ra run <<<"$RUN"
[[ -z $RUN || (${#run[@]} -ge 3 && ${run[1]} == exec) ]] ||
    fail "RUN must be like: apptainer exec --nv vllm.sif. For another runtime, write a site file."

# Ask a task: where a job gets whole nodes, this script sees more GPUs than its tasks do.
gpus=$(srun --export=ALL --nodes=1 --ntasks=1 printenv SLURM_GPUS_ON_NODE) ||
    fail "a task found no GPUs, or could not start. Does the job ask for GPUs?"
folder=acceptance-$SLURM_JOB_ID
mkdir -p "$folder"
{
    echo "gpus_per_node = $gpus"
    echo "fabric = ${FABRIC@Q}"
    if [[ -n $RUN ]]; then
        echo "runtime = ${run[0]@Q}"
        echo "runtime_flags = [$(for word in "${run[@]:2:${#run[@]}-3}"; do echo "${word@Q},"; done)]"
        echo "image = ${run[-1]@Q}"
    fi
} >"$folder/site.toml"

export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}
shardlab script "$MODEL" --acceptance --site "$folder/site.toml" --nodes "$SLURM_NNODES" --gpus-per-node "$gpus" \
    ${TP:+--tp "$TP"} ${GPU:+--gpu "$GPU"} -- "${flags[@]}" >"$folder/job.sbatch" ||
    fail "the job could not be written. See above."
exec bash "$folder/job.sbatch"
