# However the job ends, it leaves nothing behind, and says why.

notice_signals() {
    this_job=${SLURM_JOB_ID:-}
    # One task of an array has the array's own number, which would name all tasks.
    if [[ -n ${SLURM_ARRAY_JOB_ID:-} ]]; then this_job=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID:?}; fi
    trap on_cancel TERM INT
    # Slurm sends this one for #SBATCH --signal=B:USR1.
    trap 'end_well "the job is near its time limit, so it has stopped early." time-limit' USR1
}

on_cancel() {
    set_ending stopped cancelled "the job was cancelled."
    if [[ $(squeue -h -t all -j "$this_job" -o %r) == TimeLimit ]]; then
        set_ending stopped time-limit "the job reached its time limit. Ask for more with --time."
    fi
    exit 143
}

end_well() {  # SENTENCE CAUSE
    set_ending stopped "$2" "$1"
    exit 0
}

make_private_socket() {  # any user of a node can reach a port, but only you can enter this folder
    private=$(mktemp -d "/tmp/vllm-$SLURM_JOB_ID.XXXXXX")
    export SOCKET=$private/api.sock
#% if uses.several_nodes
    export RANK_DIR=$private.w  # each node gets a folder of this name, for vLLM's own sockets
#% else
    export RANK_DIR=$private  # for vLLM's own sockets
#% endif
    trap clean_up EXIT
}

clean_up() {
    trap '' TERM INT USR1
    set +e
    if kill "${client_pid:-}" 2>/dev/null; then  # before the server, so that it sees no failures
        timeout 20 tail --pid="$client_pid" -s 0.1 -f /dev/null || kill -KILL "$client_pid"
    fi
    rm -rf "$private"  # before the next wait: Slurm kills a cancelled job after KillWait, by default 30 s
    if kill -0 "${srun_pid:-}" 2>/dev/null; then
        scancel --signal=TERM "$this_job" 2>/dev/null  # reaches the ranks, not this script
        if ! timeout 5 tail --pid="$srun_pid" -s 0.1 -f /dev/null; then
            # After TERM, srun would print its own lines below our last one. Slurm ends the ranks with the job.
            { kill -KILL "$srun_pid" && wait "$srun_pid"; } 2>/dev/null
            sleep 0.5  # let the last lines arrive
        fi
    fi
    rm -rf "$RANK_DIR"
    print_ending
}
