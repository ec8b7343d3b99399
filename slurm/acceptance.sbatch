#!/bin/bash
# Test a new cluster or image in a few minutes: the transport, the all-reduce bandwidth, and a model's speed.
# Submit: sbatch --account=ACCOUNT --partition=PARTITION THIS_FILE     The report is acceptance-JOBID.log.
# It needs vLLM on PATH or in a container, and the model in the cache. With shardlab on PATH, it adds the estimate.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=00:20:00
#SBATCH --output=acceptance-%j.log

export MODEL=${MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}
export FLAGS=${FLAGS:---max-model-len 1024}  # for vllm serve
export RUN=${RUN:-}                          # for a container: apptainer exec --nv --bind /scratch vllm.sif
export FABRIC=${FABRIC:-}                    # the fast network, such as ib0; empty: follow the node names
export GPUS=${GPUS:-$SLURM_GPUS_ON_NODE}
export TP=${TP:-$GPUS}                       # in each node; the nodes are pipeline stages
INPUT=${INPUT:-512} OUTPUT=${OUTPUT:-128} USERS=${USERS:-1 32}

export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_USE_FLASHINFER_SAMPLER=0  # that sampler needs nvcc
export PORT=$((20000 + SLURM_JOB_ID % 3000 * 3)) DETAILS=$PWD/acceptance-$SLURM_JOB_ID
mkdir -p "$DETAILS"

end_task() {  # when one task ends, srun stops the others, and then drops the lines that have not arrived
    sleep 0.5
    exit 1
}

use_network() {  # sets this node's address and interface
    if [[ -n $FABRIC ]]; then
        VLLM_HOST_IP=$(ip -4 -o address show dev "$FABRIC" | grep -oP 'inet \K[0-9.]+' | head -n1)
    else
        VLLM_HOST_IP=$(hostname -i | grep -oE '[0-9]+(\.[0-9]+){3}' | head -n1)
    fi
    [[ -n $VLLM_HOST_IP ]] || { echo "FAILED: $SLURMD_NODENAME has no address on ${FABRIC:-its name}. See: ip address"; end_task; }
    GLOO_SOCKET_IFNAME=$(ip -4 -o address show to "$VLLM_HOST_IP" | awk 'NR == 1 {print $2}')
    export VLLM_HOST_IP GLOO_SOCKET_IFNAME NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-$GLOO_SOCKET_IFNAME}
    ulimit -S -l hard  # InfiniBand needs locked memory
}
export -f end_task use_network
HEAD=$(use_network && echo "$VLLM_HOST_IP") || { echo "$HEAD"; exit 1; }
export HEAD
on_every_node=(srun --kill-on-bad-exit --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c)

fail() {  # SENTENCE LOG. Slurm's lines are quoted apart, because it writes several for each task that it stops.
    local log=$DETAILS/$2 from_slurm='^(srun|slurmstepd)[^ ]*: |\*\*\* STEP '
    echo "FAILED: $1 Try: shardlab explain $log"
    grep -avE "$from_slurm|WARNING|NCCL INFO" "$log" | grep -aE -m1 '(Error|Exception|FATAL): ' | sed 's/^/First error: /'
    grep -avE "$from_slurm" "$log" | tail -n 5
    grep -aE -m3 "$from_slurm" "$log"
    exit 1
}

cat >"$DETAILS/all_reduce.py" <<'PYTHON'
import os, time
from datetime import timedelta
import torch, torch.distributed as dist

GPUS, NODES, NODE = (int(os.environ[name]) for name in ("GPUS", "SLURM_NNODES", "SLURM_PROCID"))

def seconds(size, group, device, repeats):
    tensor = torch.zeros(size // 4, device=device)
    for count in (1, repeats):  # the first round opens the connections
        started = time.perf_counter()
        for _ in range(count):
            dist.all_reduce(tensor, group=group)
        tensor[0].item()  # waits for the GPU
    return (time.perf_counter() - started) / repeats

def rank(local):
    on_gpu = torch.cuda.is_available()  # also true for AMD GPUs, where "nccl" means RCCL
    device, backend, size = (f"cuda:{local}", "nccl", 2**28) if on_gpu else ("cpu", "gloo", 2**21)
    if on_gpu:
        torch.cuda.set_device(local)
    me, meeting = NODE * GPUS + local, f"tcp://{os.environ['HEAD']}:{os.environ['PORT']}"
    dist.init_process_group(backend, meeting, timedelta(minutes=3), NODES * GPUS, me)
    if me == 0:
        print("Device:", torch.cuda.get_device_name() if on_gpu else "CPU", flush=True)
    groups = {f"within node {node}": range(node * GPUS, (node + 1) * GPUS) for node in range(NODES) if GPUS > 1}
    if NODES > 1:
        groups["between nodes"] = range(NODES * GPUS)
    for name, ranks in groups.items():
        group = dist.new_group(list(ranks))
        if me in ranks:
            small, large = seconds(2**14, group, device, 50), seconds(size, group, device, 5)
            bus = 2 * (len(ranks) - 1) / len(ranks) * size / large / 1e9  # the bus bandwidth of nccl-tests
            if me == ranks[0]:
                print(f"All-reduce {name}: {bus:.3g} GB/s, and {small * 1e6:.0f} microseconds for 16 KiB", flush=True)
        dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, nprocs=GPUS)
PYTHON

echo "Nodes: $SLURM_JOB_NODELIST, with $GPUS GPUs each. The other logs are in $DETAILS"
# shellcheck disable=SC2016  # the single quotes let each node fill in its own variables
NCCL_DEBUG=INFO "${on_every_node[@]}" 'use_network; echo "Network: $SLURMD_NODENAME at $VLLM_HOST_IP ($GLOO_SOCKET_IFNAME)"
    $RUN python3 "$DETAILS/all_reduce.py" || end_task' >"$DETAILS/all_reduce.log" 2>&1 || fail "the all-reduce." all_reduce.log
grep -aE '^(Network|Device|All-reduce)' "$DETAILS/all_reduce.log" | sort -r
device=$(sed -n 's/^Device: //p' "$DETAILS/all_reduce.log")
transport=$(grep -aoP 'NCCL INFO (Using network \K[\w ]+|.*\] (\[\w+\] )?via \K(P2P|SHM|NET/[\w ]+?(?=/)))|(?<=/)GDRDMA|provider is \w+' \
    "$DETAILS/all_reduce.log" | sort -u | paste -sd,)
if [[ $device == CPU ]]; then transport="Gloo over TCP, because torch sees no GPU"; fi
echo "Transport: ${transport:-NCCL has named none}"
if ((SLURM_NNODES > 1)) && [[ $transport =~ Socket|provider\ is\ (tcp|sockets) ]]; then
    echo "WARNING: NCCL has fallen back to TCP between the nodes."
fi

# The benchmark speaks only TCP, so the server gets a port on 127.0.0.1, and a key that is never printed.
VLLM_API_KEY=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export VLLM_API_KEY OPENAI_API_KEY=$VLLM_API_KEY no_proxy=127.0.0.1
# shellcheck disable=SC2016
"${on_every_node[@]}" 'use_network
    if [ "$SLURM_PROCID" = 0 ]; then role="--host 127.0.0.1 --port $((PORT + 2))"; else role=--headless; fi
    $RUN vllm serve "$MODEL" $FLAGS --no-enable-prefix-caching --tensor-parallel-size "$TP" \
        --pipeline-parallel-size "$SLURM_NNODES" --distributed-executor-backend mp --nnodes "$SLURM_NNODES" \
        --node-rank "$SLURM_PROCID" --master-addr "$HEAD" --master-port $((PORT + 1)) $role || end_task' >"$DETAILS/serve.log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null; wait' EXIT
until grep -aqs "Application startup complete" "$DETAILS/serve.log"; do
    kill -0 "$server" 2>/dev/null || fail "vLLM did not start." serve.log
    sleep 2
done

echo "Speed of $MODEL at TP $TP and PP $SLURM_NNODES, for $INPUT tokens in and $OUTPUT out:"
for users in $USERS; do
    $RUN vllm bench serve --host 127.0.0.1 --port $((PORT + 2)) --model "$MODEL" --dataset-name random --ignore-eos \
        --random-input-len "$INPUT" --random-output-len "$OUTPUT" --max-concurrency "$users" \
        --num-warmups "$users" --num-prompts $((4 * users)) >"$DETAILS/bench-$users.log" 2>&1
    grep -aqE "^Successful requests: +$((4 * users))\b" "$DETAILS/bench-$users.log" || fail "the benchmark." "bench-$users.log"
    measured=$(grep -aoP '^Output token throughput \(tok/s\): +\K[0-9.]+' "$DETAILS/bench-$users.log")
    estimate=$(shardlab plan "$MODEL" --gpu "${GPU:-$device}" --tp "$TP" --pp "$SLURM_NNODES" --gpus-per-node "$TP" \
        --input-tokens "$INPUT" --output-tokens "$OUTPUT" --concurrency "$users" 2>/dev/null |
        grep -oP 'output tokens a second +\K.*')
    echo "  $users at a time: $measured tokens a second. Estimate for ${GPU:-$device}: ${estimate:-none}"
done
if [[ -z $estimate ]]; then echo "An estimate needs shardlab on PATH, and a GPU that it knows. GPU=NAME names one."; fi
echo "DONE"
