#!/bin/bash
# Answer a file of prompts with `shardlab batch`, as one job or as an array of jobs that share the rows.
#
#   sbatch --export=ALL --account=ACCOUNT --partition=PARTITION --array=0-7 batch.sbatch IN OUT --model MODEL
#
# Download the model first (shardlab fetch MODEL, with the same --revision if you give one), and submit from a shell
# in which `shardlab` is found.
# Success is OUT, which the last task to finish writes. After a time limit or a failure, submit the same line again:
# only the missing rows are done, and the array may have another size.

# --- What to ask Slurm for, for each task. Options on the sbatch command line override these.
#SBATCH --job-name=batch
#SBATCH --output=batch-%j.log
#SBATCH --open-mode=append
#SBATCH --ntasks=1
#SBATCH --time=01:00:00
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G

main() {
    load_site  # until shardlab starts, a failure has status 2, since 1 means that some rows have failed
    check_request
    export_caches
    find_model "$@"
    if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
        set -- "$@" --shard "$((SLURM_ARRAY_TASK_ID - ${SLURM_ARRAY_TASK_MIN:?}))/$SLURM_ARRAY_TASK_COUNT"
    fi
    trap - EXIT  # from here on, shardlab says what went wrong
    exec shardlab batch "$@"
}

# --- Your site.
#% include "set_up.sh"
settings() {
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
}

# --- The steps that main calls.

#% include "origin.sh"
check_request() {
    [[ -n ${SLURM_JOB_ID:-} ]] || fail "this is a job script. Submit it: sbatch $0 IN OUT --model MODEL"
    [[ ${SLURM_JOB_NUM_NODES:-1} -eq 1 ]] ||
        fail "only one node would work. For more, use --array in place of --nodes."
    command -v shardlab >/dev/null ||
        fail "shardlab is not on PATH. Activate its environment, and give sbatch --export=ALL." program-missing
    if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
        ((${SLURM_ARRAY_TASK_MAX:?} - ${SLURM_ARRAY_TASK_MIN:?} + 1 == ${SLURM_ARRAY_TASK_COUNT:?})) ||
            fail "give --array one unbroken range, such as 0-7. Rows that are done already cost nothing."
    fi
}

find_model() {  # chooses the cache that holds --model at --revision
    local model='' revision='' previous='' argument
    for argument in "$@"; do
        if [[ $previous == --model ]]; then model=$argument; fi
        if [[ $argument == --model=* ]]; then model=${argument#*=}; fi
        if [[ $previous == --revision ]]; then revision=$argument; fi
        if [[ $argument == --revision=* ]]; then revision=${argument#*=}; fi
        previous=$argument
    done
    if [[ -n $model && ! -e $model ]]; then choose_model_cache shardlab_finds_model; fi
}

shardlab_finds_model() {  # in cache $1. Offline, `shardlab fetch` only looks; it also knows short names, such as Qwen3-8B
    HF_HUB_CACHE=$1 HF_HUB_OFFLINE=1 shardlab fetch "$model" ${revision:+"--revision=$revision"} &>/dev/null
}

#% include "caches.sh"
#% set on_exit = "'print_ending; exit 2'"
#% include "load_site.sh"
#% include "ending.sh"
#% include "fail.sh"
main "$@"
