# With Ray, every node joins a cluster, and a single vllm serve places its workers in it.

prepare_ray() {  # whoever can use a Ray cluster can run code as you, so it gets a token of its own
    local version
    version=$("${container[@]}" ray --version | grep -oE '[0-9]+\.[0-9]+' | head -n1) || version=0
    printf '2.52\n%s\n' "$version" | sort -VC ||
        fail "this needs Ray 2.52 or later, since older ones ignore the token." program-missing
    RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$HEAD:$PORT RAY_USAGE_STATS_ENABLED=0
    export -f join_ray wait_for_ray_head wait_for_ray_nodes
}

join_ray() {
    # Ray's fixed default ports would collide with another job's. With 0, it takes any that are free.
    local start=("${container[@]}" ray start --block --node-ip-address="$VLLM_HOST_IP" --num-gpus="$GPUS" --num-cpus=1
        --object-store-memory=200000000 --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
    if ((SLURM_PROCID > 0)); then
        { wait_for_ray_head && "${start[@]}" --address="$RAY_ADDRESS"; } &
        return
    fi
    "${start[@]}" --head --port="$PORT" --ray-client-server-port=$((PORT + 1)) --temp-dir="$RANK_DIR" \
        --include-dashboard=false &
    { wait_for_ray_head && wait_for_ray_nodes && "${serve[@]}" --uds "$SOCKET"; } &
}

wait_for_ray_head() {
    until (: <"/dev/tcp/$HEAD/$PORT") 2>/dev/null; do sleep 0.5; done
}

wait_for_ray_nodes() {
    "${container[@]}" python3 -c 'import os, ray, time
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["NODES"]):
    time.sleep(0.5)
print("All nodes have joined Ray")'
}
