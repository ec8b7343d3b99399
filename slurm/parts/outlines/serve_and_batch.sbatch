#% extends "outlines/serve.sbatch"
#% block usage
# Answer a file of prompts: start vLLM, send it the rows that are left, and end.
#
#   @@submit_line@@
#
# @@summary@@
#
# Download the model first: shardlab script MODEL --site NAME --fetch prints a script for that, and takes --revision.
# The job has succeeded if its log ends with "STOPPED: the work is done." After any other ending, submit it again:
# it does only the missing rows.

#% endblock
#% block names
@@names@@
#% endblock
#% block client
# This runs on the first node, outside any container. So it restores the libraries that its Python had at submission.
in_our_environment() {
    exec env -u PYTHONHOME @@client.variables@@ "$@"
}

check_client() {
    (in_our_environment @@client.program@@ --help >/dev/null) ||
        fail "shardlab does not run on this node. Install it in a folder that the compute nodes can see." program-missing
    local snapshot
    snapshot=$(snapshot_in "$HF_HUB_CACHE" "$revision")
    if [[ $HF_HUB_OFFLINE == 1 && ! -e $MODEL ]]; then export "@@client.fact_variables.revision@@=${snapshot##*/}"; fi
}

client() {
    export "@@client.gpus_variable@@=$((NODES * GPUS))" "@@client.start_variable@@=$SECONDS"
    export "@@client.fact_variables.number_type@@=$(in_ranks_log 'with config: .*? dtype=torch\.\K\w+')"
    export "@@client.fact_variables.weight_format@@=$(in_ranks_log 'with config: .*? quantization=\K(?!None)[\w-]+')"
    local arguments=(@@client.arguments@@)
#% if array
    arguments+=(--shard "$SLURM_ARRAY_TASK_ID/@@array@@")
#% endif
    in_our_environment @@client.program@@ "${arguments[@]}" --server "$SOCKET"
}

#% endblock
