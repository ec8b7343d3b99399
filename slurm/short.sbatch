#!/bin/bash
# Serve one model on several nodes. It needs vLLM on PATH (pip install vllm==0.32.0), and the model in the cache.
# Submit: sbatch --account=ACCOUNT --partition=PARTITION THIS_FILE     Stop: scancel JOBID
# The server is ready when serve-JOBID.log says "Application startup complete".
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1  # vLLM starts its own worker for each GPU
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=00:15:00
#SBATCH --output=serve-%j.log

export MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
export FLAGS=${FLAGS:---max-model-len 1024}

export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_USE_FLASHINFER_SAMPLER=0  # that sampler needs nvcc
export HEAD=$SLURMD_NODENAME PORT=$((20000 + SLURM_JOB_ID % 10000))          # where the ranks meet
SOCKET=$(mktemp -d /tmp/vllm.XXXXXX)/api.sock                                # only you can enter this folder
export SOCKET
trap 'rm -rf "${SOCKET%/*}"' EXIT
echo "Ask it: srun --jobid=$SLURM_JOB_ID --overlap -N1 -w $HEAD" \
    "curl --noproxy '*' --unix-socket $SOCKET localhost/v1/models"

# shellcheck disable=SC2016  # the single quotes let each node fill in its own variables
srun --label --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    export VLLM_HOST_IP=$(hostname -i | grep -oE "[0-9]+(\.[0-9]+){3}" | head -n1)
    if [ "$SLURM_PROCID" = 0 ]; then role="--uds $SOCKET"; else role=--headless; fi
    vllm serve "$MODEL" $FLAGS $role --tensor-parallel-size "$SLURM_GPUS_ON_NODE" \
        --pipeline-parallel-size "$SLURM_NNODES" --nnodes "$SLURM_NNODES" \
        --node-rank "$SLURM_PROCID" --master-addr "$HEAD" --master-port "$PORT"'
