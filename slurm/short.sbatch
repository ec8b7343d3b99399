#!/bin/bash
# Serve a downloaded model on several nodes. On PATH it needs: pip install vllm==0.32.0 (NVIDIA driver 580 or later)
# Submit: sbatch --export=ALL --account=ACCOUNT --partition=PARTITION THIS_FILE     Stop: scancel JOBID
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1  # vLLM starts its own worker for each GPU
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=00:15:00
#SBATCH --output=serve-%j.log  # the server is ready when this says "Application startup complete"
# shellcheck disable=SC2016,SC2155  # the single quotes let each node fill in its own variables

export MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
export FLAGS=${FLAGS:---max-model-len 1024}

export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_USE_FLASHINFER_SAMPLER=0 VLLM_USE_DEEP_GEMM=0  # those two need nvcc
last=$(getent ahostsv4 "$(scontrol show hostnames | tail -n1)" | awk 'NR == 1 {print $1}')  # the last node's address
export HEAD=$(ip route get "$last" | grep -oP "src \K\S+") PORT=$((20000 + SLURM_JOB_ID % 10000))  # the ranks meet here
export SOCKET=$(mktemp -d /tmp/vllm.XXXXXX)/api.sock  # only you can enter this folder
trap 'rm -rf "${SOCKET%/*}"' EXIT
echo "Ask it: srun --jobid=$SLURM_JOB_ID --overlap --gres=none -N1 -w $SLURMD_NODENAME" \
    "curl --noproxy '*' --unix-socket $SOCKET localhost/v1/models"

srun --label --export=ALL --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    export VLLM_HOST_IP=$(ip route get "$HEAD" | grep -oP "src \K\S+")
    export GLOO_SOCKET_IFNAME=$(ip -o address show to "$VLLM_HOST_IP" | cut -d" " -f2)
    export TRITON_CACHE_DIR=$(mktemp -d /tmp/triton.XXXXXX) && trap "rm -rf $TRITON_CACHE_DIR" EXIT
    if [ "$SLURM_PROCID" = 0 ]; then role="--uds $SOCKET"; else role=--headless; fi
    vllm serve "$MODEL" $FLAGS $role --tensor-parallel-size "$SLURM_GPUS_ON_NODE" \
        --pipeline-parallel-size "$SLURM_NNODES" --nnodes "$SLURM_NNODES" \
        --node-rank "$SLURM_PROCID" --master-addr "$HEAD" --master-port "$PORT"'
