# One rank on each node.

srun_on_every_node() {  # runs function $1 in the background, and keeps a copy of its output in ranks.log
    local log_filter=(cat)
    export -f rank prepare_node hide_broken_torchcodec avoid_deep_gemm_without_nvcc
#% if uses.on_each_node
    export -f on_each_node run_strictly
#% endif
#% if uses.on_each_node and uses.require_success
    export -f require_success
#% endif
#% if uses.on_each_node or uses.several_nodes
    export -f fail_on_this_node
#% endif
#% if uses.several_nodes
    export -f choose_interface own_address
    ask_nccl_to_name_its_network
#% endif
#% if uses.ray
    export BACKEND
    if [[ $BACKEND == ray ]]; then prepare_ray; fi
#% endif
#% if uses.container
    echo "serving $MODEL on ${nodes[*]}: ${IMAGE:-$(command -v vllm)} ${layout[*]}"  # not FLAGS, which may hold a key
#% else
    echo "serving $MODEL on ${nodes[*]}: $(command -v vllm) ${layout[*]}"  # not FLAGS, which may hold a key
#% endif
    print_state starting model "$MODEL" nodes "${nodes[*]}"
    : >"$private/ranks.log"
    srun --label --kill-on-bad-exit=1 --export=ALL --ntasks="$NODES" --ntasks-per-node=1 \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c "$(declare -p container serve); $1" \
        > >(trap '' TERM; tee "$private/ranks.log" | "${log_filter[@]}") 2>&1 &
    srun_pid=$!
}

#% if uses.on_each_node or uses.several_nodes
fail_on_this_node() {  # SENTENCE
    echo "error: $1" >&2
    sleep 0.5  # when this rank ends, srun stops the others, and then drops the lines that have not arrived
    exit 1
}

#% endif
prepare_node() {  # tells vLLM which network and which private folder to use
#% if uses.on_each_node
    trap 'trap - EXIT; exit 143' TERM  # a node that Slurm stops has not failed
    trap 'fail_on_this_node "on_each_node failed on $SLURMD_NODENAME."' EXIT
    run_strictly on_each_node
    trap - EXIT

#% endif
#% if uses.several_nodes
    choose_interface
    if ! mkdir -m 700 "$RANK_DIR" 2>/dev/null && [[ ! -O $RANK_DIR || -L $RANK_DIR ]]; then
        fail_on_this_node "cannot make $RANK_DIR."
    fi
    trap 'rm -rf "$RANK_DIR"' EXIT
    trap 'rm -rf "$RANK_DIR"; wait; exit' TERM  # tidy up first, then let vLLM shut down
#% else
    export VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo  # one node needs no network
    trap 'wait; exit' TERM  # let vLLM shut down
#% endif
    export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-$GLOO_SOCKET_IFNAME}
    export VLLM_RPC_BASE_PATH=$RANK_DIR TMPDIR=$RANK_DIR
    export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$RANK_DIR/triton}  # nodes that compile into one shared folder collide
    echo "rank $SLURM_PROCID is on $SLURMD_NODENAME at $VLLM_HOST_IP ($GLOO_SOCKET_IFNAME)"
    ulimit -S -l hard  # a job inherits the login node's limit on locked memory, and InfiniBand needs more
    hide_broken_torchcodec "$RANK_DIR/python"
    avoid_deep_gemm_without_nvcc
}
