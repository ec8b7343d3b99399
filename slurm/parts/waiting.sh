# Waiting, and noticing trouble.

wait_until_ready() {
    until ask /health; do  # the socket exists long before the model is loaded
        fail_if_a_rank_ended
#% if uses.lease
        stop_if_lease_ended
#% endif
        if ((SECONDS > JOIN_TIMEOUT_S)); then fail_if_a_node_is_missing; fi
        ((SECONDS < READY_TIMEOUT_S)) || fail "not ready after $READY_TIMEOUT_S s. Raise READY_TIMEOUT_S?" not-ready
        sleep 0.5
    done
}

ask() {  # PATH [SECONDS]
    curl -sf --max-time "${2:-5}" --noproxy '*' --unix-socket "$SOCKET" "http://localhost$1"
}

fail_if_a_rank_ended() {
    local ended='^ *[0-9]+: rank [0-9]+ on .* ended with status' cause=rank-ended
    if kill -0 "$srun_pid" 2>/dev/null && ! tail -n 500 "$private/ranks.log" | grep -E "$ended" >/dev/null; then
        return 0
    fi
    sleep 0.5  # let the last lines arrive
#% if uses.on_each_node
    if grep -qE '^ *[0-9]+: error: on_each_node failed' "$private/ranks.log"; then
        fail "the site's set_up for each node, on_each_node, went wrong. See above." set-up
    fi
#% endif
#% if uses.several_nodes
    if grep -qE '^ *[0-9]+: error: .* Check FABRIC' "$private/ranks.log"; then cause=network; fi
#% endif
    # Name the first rank that ended, and quote the first error since the last good request.
    # Slurm's report that a task has ended can arrive before that task's own last lines.
    fail "$(awk -v ended="$ended" '
        /HTTP\/1.1" [24]/ && !/GET \/(health|metrics)/ { error = "" }
        /^srun: error: .*: (Exited with exit code|Terminated)|CANCELLED AT [^ ]+ \*\*\*/ { next }
        !error && /(Error|Exception|error|FATAL): |died unexpectedly/ && !/WARNING|NCCL INFO/ {
            error = " First error: " substr($0, 1, 500)
        }
        $0 ~ ended { sub(/^ *[0-9]+: /, ""); who = $0; exit }
        END { print (who ? who : "a rank ended") (who ~ /137$/ ? " (killed; out of main memory?)." : ".") error }
    ' "$private/ranks.log")" "$cause"
}

fail_if_a_node_is_missing() {
    local node
    for node in "${nodes[@]}"; do
        grep -qF " is on $node at " "$private/ranks.log" ||
            fail "$node has not started its rank in $JOIN_TIMEOUT_S s. Try again with --exclude=$node." node-missing
    done
#% if uses.ray
    [[ $BACKEND == native ]] || grep -q 'All nodes have joined' "$private/ranks.log" ||
        fail "not every node has joined Ray in $JOIN_TIMEOUT_S s. Check FABRIC, or raise JOIN_TIMEOUT_S." node-missing
#% endif
}
