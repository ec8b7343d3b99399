#% extends "outlines/serve.sbatch"
#% block usage
# Test a cluster or an image in a few minutes: the transport, the all-reduce bandwidth, and a model's speed.
#
#   @@submit_line@@
#
# @@summary@@
#
# Download the model first: the same shardlab command with --fetch prints a script for that.
# The report is acceptance-JOBID.log. The job has succeeded if that ends with "STOPPED: the work is done."

#% endblock
#% block names
#SBATCH --job-name=acceptance
#SBATCH --output=acceptance-%j.log
#% endblock
#% block client
# The test. before_server measures the network, and client measures the server.
INPUT=${INPUT:-@@input_tokens@@}    # the tokens of each prompt
OUTPUT=${OUTPUT:-@@output_tokens@@}  # and of each answer
USERS=${USERS:-1 32}   # the loads: how many requests run at a time

check_client() {
    [[ "$INPUT $OUTPUT" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ && $USERS =~ ^[1-9][0-9]*(\ +[1-9][0-9]*)*$ ]] ||
        fail "INPUT and OUTPUT must each be a number, and USERS a list of numbers, such as '1 32'."
    export DETAILS=$PWD/acceptance-$SLURM_JOB_ID
    mkdir -p "$DETAILS" || fail "cannot write to $PWD. Submit the job from a folder of your own."
}

before_server() {
    echo "Nodes: ${nodes[*]}, with $GPUS GPUs each. The other logs are in $DETAILS"
    write_programs
    measure_network
    report_network
    echo "Starting vLLM. If it fails, try: shardlab explain $DETAILS/serve.log"
    exec 3>&1 >"$DETAILS/serve.log"  # from here on, the report is file descriptor 3
    serve+=(--no-enable-prefix-caching)  # the benchmark repeats its prompts
    SECONDS=0  # the server's timeouts start now
}

quote_log() {  # Slurm's lines are quoted apart, because it writes several for each task that it stops
    local from_slurm='^( *[0-9]+: )?(srun|slurmstepd)[^ ]*: |\*\*\* STEP '
    grep -avE "$from_slurm|WARNING|NCCL INFO" "$1" | grep -aE -m1 '(Error|Exception|error|FATAL): ' |
        sed 's/^/First error: /' || true
    grep -avE "$from_slurm|^(STATE .*)?$" "$1" | tail -n 5 || true
    grep -aE -m3 "$from_slurm" "$1" || true
}

all_reduce() {  # runs once on every node
    RANK_DIR+=$SLURM_PROCID  # where nodes share /tmp, one that ends early must not remove the others' folder
    prepare_node
    cp "$DETAILS/all_reduce.py" "$RANK_DIR"  # a container sees this folder
    "${container[@]}" python3 "$RANK_DIR/all_reduce.py" ||
        fail_on_this_node "the all-reduce ended with status $? on $SLURMD_NODENAME."
}

measure_network() {
    local log=$DETAILS/all_reduce.log status=0
    export -f all_reduce
    NCCL_DEBUG=INFO srun_on_every_node all_reduce >"$log" 2>&1
    wait "$srun_pid" || status=$?
    sleep 0.5  # let the last lines arrive
    if ((status != 0)); then
        quote_log "$log"
        fail "the all-reduce. Try: shardlab explain $log" rank-ended
    fi
}

report_network() {  # sets device
    local paths='NCCL INFO (Using network \K[\w ]+|.*\] (\[\w+\] )?via \K(P2P|SHM|NET/[\w ]+?(?=/)))' transport
    in_ranks_log '\d: rank \d+ is on \K.*' | sed 's/^/Network: /'
    in_ranks_log '\d: \KDevice: .*'
    in_ranks_log '\d: \KAll-reduce .*'
    device=$(in_ranks_log '\d: Device: \K.*')
    transport=$(in_ranks_log "$paths|(?<=/)GDRDMA|[Pp]rovider is \w+" | paste -sd,)
    if [[ $device == CPU ]]; then transport="Gloo over TCP, because torch sees no GPU"; fi
    echo "Transport: ${transport:-NCCL has named none}"
    if ((NODES > 1)) && [[ $transport =~ Socket|rovider\ is\ (tcp|sockets) ]]; then
        echo "WARNING: NCCL has fallen back to TCP between the nodes."
    fi
}

client() {
    set +eu  # as on the nodes, for the site's own commands
    RANK_DIR=$private/client
    prepare_node
    cp "$DETAILS/vllm_on_socket.py" "$RANK_DIR"
    exec >&3
    local users measured estimate gpu=@@gpu@@
    gpu=${gpu:-$device}
    echo "Speed of $MODEL at TP $TP and PP $PP, for $INPUT tokens in and $OUTPUT out:"
    for users in $USERS; do
        run_benchmark "$users"
        estimate=$(@@plan_command@@ \
            --gpu "$gpu" --input-tokens "$INPUT" --output-tokens "$OUTPUT" --concurrency "$users" "$MODEL" 2>&1 |
            tee "$DETAILS/plan-$users.log" | grep -oP 'output tokens a second +\K.*')
        echo "  $users at a time: $measured tokens a second. Estimate for $gpu: ${estimate:-none; see plan-$users.log}"
    done
}

run_benchmark() {  # with $1 requests at a time; sets measured
    local log=$DETAILS/bench-$1.log requests=$((4 * $1)) flag value options=()
    for flag in --served-model-name --tokenizer --tokenizer-mode; do  # the benchmark must agree with the server
        value=$(flag_value "$flag")
        if [[ -n $value ]]; then options+=("$flag" "$value"); fi
    done
    if [[ -n $(flag_value --trust-remote-code) ]]; then options+=(--trust-remote-code); fi
    value=$(snapshot_in "$HF_HUB_CACHE" "$revision")
    if [[ $revision != main && -d $value ]]; then options=(--tokenizer "$value" "${options[@]}"); fi

    no_proxy=127.0.0.1 OPENAI_API_KEY=${VLLM_API_KEY:-} "${container[@]}" python3 "$RANK_DIR/vllm_on_socket.py" \
        bench serve --port 0 --model "$MODEL" "${options[@]}" --dataset-name random --ignore-eos \
        --random-input-len "$INPUT" --random-output-len "$OUTPUT" --max-concurrency "$1" \
        --num-warmups "$1" --num-prompts "$requests" >"$log" 2>&1
    if ! grep -aqE "^Successful requests: +$requests\b" "$log"; then
        quote_log "$log"
        echo "The benchmark has failed. Try: shardlab explain $log"
        exit 1
    fi
    measured=$(grep -aoP '^Output token throughput \(tok/s\): +\K[0-9.]+' "$log")
}

write_programs() {
    cat >"$DETAILS/vllm_on_socket.py" <<'PYTHON'
#% include "vllm_on_socket.py"
PYTHON
    cat >"$DETAILS/all_reduce.py" <<'PYTHON'
#% include "all_reduce.py"
PYTHON
}

#% endblock
