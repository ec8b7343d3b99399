# The network between the nodes.

choose_head() {  # sets HEAD to the first node's address, as the last node would see it
    if ((NODES == 1)); then FABRIC=lo; fi  # one node needs no network
    HEAD=$(own_address "${nodes[-1]}") || fail "no IPv4 address towards the other nodes. Check FABRIC." network
    export HEAD FABRIC
}

own_address() {  # this node's address on the fabric, or on the network that leads to host $1
    if [[ -n $FABRIC ]]; then
        ip -4 -o address show dev "$FABRIC" | grep -m1 -oP 'inet \K[\d.]+'
    else
        ip -4 -o route get "$(getent ahostsv4 "$1" | awk 'NR == 1 {print $1}')" | grep -oP 'src \K[\d.]+'
    fi
}

choose_interface() {  # on each node, for vLLM and Gloo
    VLLM_HOST_IP=$(own_address "$HEAD") || fail_on_this_node "$SLURMD_NODENAME cannot reach $HEAD. Check FABRIC."
    GLOO_SOCKET_IFNAME=$(ip -4 -o address show to "$VLLM_HOST_IP" | awk 'NR == 1 {print $2}')
    export VLLM_HOST_IP GLOO_SOCKET_IFNAME
}

ask_nccl_to_name_its_network() {  # NCCL falls back to TCP without a word, unless it is asked for all its details
    if ((NODES > 1)) && [[ ${NCCL_DEBUG:-WARN} == WARN || $NCCL_DEBUG == VERSION ]]; then
        export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT
        log_filter=(env LC_ALL=C grep --line-buffered -avP 'NCCL INFO (?!Using network|NET/(IB|OFI|Socket))')
    fi
}

print_transport() {  # sets transport, and warning
    transport=$(in_ranks_log 'NCCL INFO Using network \K[\w ]+' | paste -sd,)
    if ((NODES == 1)); then
        transport=local
        echo "Transport: one node, so no network."
    elif [[ $transport == *Socket* || -n $(in_ranks_log 'NET/OFI Selected [Pp]rovider is (tcp|sockets)') ]]; then
        transport=tcp
        echo "Transport: NCCL over TCP."
#% if uses.replicas
        # Replicas send each other activations only if they share experts.
        if ((REPLICAS > 1)) && [[ -z $(in_ranks_log ' EP rank \d') ]]; then return; fi
#% endif
        warning="NCCL has fallen back to TCP between the nodes, which is much slower than InfiniBand or"
        warning+=" Slingshot. If the cluster has one, ask the site which NCCL plug-in or libraries a job needs."
        echo "WARNING: $warning"
    elif [[ -n $transport ]]; then
        echo "Transport: NCCL over $transport."
    elif [[ -n $(in_ranks_log 'distributed_init_method=\S+ backend=gloo') ]]; then
        transport=gloo
        echo "Transport: Gloo over TCP, as always on CPUs."
    else
        transport=unknown
        echo "Transport: unknown, since NCCL has not named its network in this log."
    fi
}
