choose_layout() {
    mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    export NODES=${#nodes[@]}
#% if not uses.several_nodes
    ((NODES == 1)) || fail "this script was made for one node. Give --nodes $NODES to shardlab script."
#% endif
#% if uses.ray
    if ((NODES == 1)); then BACKEND=native; fi  # one node has no use for Ray
#% endif
#% if uses.several_nodes
    choose_head
#% endif
#% if uses.port
    choose_port
#% endif
    share_out_gpus
    layout=(--tensor-parallel-size "$TP" --pipeline-parallel-size "$PP")
#% if uses.replicas
    if ((REPLICAS > 1)); then layout+=(--data-parallel-size "$REPLICAS" --data-parallel-rpc-port $((PORT + 1))); fi
#% endif
#% if uses.ray
    if [[ $BACKEND == ray ]]; then
#% if uses.replicas
        ((REPLICAS == 1)) || fail "REPLICAS needs BACKEND=native."
#% endif
        layout+=(--distributed-executor-backend ray)
        return
    fi
#% endif
    layout+=(--distributed-executor-backend mp)
#% if uses.several_nodes
    layout+=(--nnodes "$NODES" --master-addr "$HEAD" --master-port "$PORT")
#% endif
}

#% if uses.port
choose_port() {  # the job uses PORT and the next one
    export PORT=$((20000 + SLURM_JOB_ID % 5000 * 2))
    while [[ -n $(ss -Htan "( sport = :$PORT or sport = :$((PORT + 1)) )") ]]; do
        PORT=$((20000 + RANDOM % 5000 * 2))
    done
}

#% endif
share_out_gpus() {  # sets TP and PP
    GPUS=${SLURM_GPUS_PER_NODE:-$GPUS}
#% if stands_alone
    if [[ -z $GPUS ]]; then  # where a job gets whole nodes, this script sees more GPUs than its tasks do
        GPUS=$(srun --export=ALL --nodes=1 --ntasks=1 printenv SLURM_GPUS_ON_NODE 2>/dev/null </dev/null) || GPUS=1
    fi
#% endif
    export GPUS=${GPUS##*:}  # "a100:4" becomes 4
    local gpus_of_model=$((NODES * GPUS))
#% if uses.replicas
    if ((REPLICAS > 1 && (REPLICAS % NODES != 0 || gpus_of_model % REPLICAS != 0))); then
        fail "$REPLICAS replicas cannot share $NODES x $GPUS GPUs evenly, each within a node. Change REPLICAS."
    fi
    gpus_of_model=$((gpus_of_model / REPLICAS))
#% endif
    TP=${TP:-$((gpus_of_model < GPUS ? gpus_of_model : GPUS))}
    ((gpus_of_model % TP == 0)) || fail "TP=$TP does not divide the model's $gpus_of_model GPUs."
    PP=$((gpus_of_model / TP))
}
