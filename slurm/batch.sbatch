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
set_up() {  # any `module load`, `source .../bin/activate` or `export`
    :
}

settings() {
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
}

# --- The steps that main calls.

# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.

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

export_caches() {
    export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}  # compute nodes often have no internet, and trying stalls
    usual_hf_home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
    if [[ -n $SCRATCH_DIR ]]; then  # a home quota would not hold the caches; the token stays at home
        export HF_TOKEN_PATH=${HF_TOKEN_PATH:-$usual_hf_home/token}
        export XDG_CACHE_HOME=$SCRATCH_DIR/cache
        export VLLM_CACHE_ROOT=$XDG_CACHE_HOME/vllm
        export CUDA_CACHE_PATH=$XDG_CACHE_HOME/cuda FLASHINFER_WORKSPACE_BASE=$XDG_CACHE_HOME
        mkdir -p "$XDG_CACHE_HOME" || fail "cannot write to $SCRATCH_DIR. Check SCRATCH_DIR."
    fi
}

choose_model_cache() {  # sets HF_HUB_CACHE to the first cache in which function $1 finds the model, or else to your own
    local cache own_cache=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub
    if [[ -z ${HF_HUB_CACHE:-} || $HF_HUB_CACHE -ef $SHARED_MODELS ]]; then  # a class's kernel sets it so
        HF_HUB_CACHE=$own_cache
    fi
    model_caches=("$SHARED_MODELS" "$HF_HUB_CACHE" "$own_cache" "$usual_hf_home/hub" ~/.cache/huggingface/hub)
    for cache in "${model_caches[@]}"; do
        if [[ -d $cache ]] && "$1" "$cache"; then
            HF_HUB_CACHE=$cache
            break
        fi
    done
    export HF_HUB_CACHE
    if [[ $HF_HUB_CACHE -ef $SHARED_MODELS ]]; then HF_HUB_OFFLINE=1; fi  # online, the library would write there
}

run_strictly() {  # runs function $1, and exits if one of that function's own commands fails
    # `set -eu` would also stop at harmless failures and unset variables inside `module` and `conda activate`.
    set -o errtrace
    trap 'case ${FUNCNAME[0]} in set_up | on_each_node | run_strictly)
        echo "One of the commands for this site gave status $?." >&2
        exit 1
    esac' ERR
    "$1"
    trap - ERR
    set +o errtrace
}

require_success() {  # put it after `a && b`, where bash would overlook that a has failed
    return $?
}

load_site() {  # runs set_up and settings. From then on, any command that fails ends the script
    trap 'print_ending; exit 2' EXIT
    set_ending failed set-up "the site's set_up, in this script's settings, went wrong. See above."
    run_strictly set_up
    set_ending failed settings "a path in this script's settings has a variable that is not set. See above."
    settings
    set_ending failed script "the job script itself went wrong. See the line above."
    set -euo pipefail
}

# The job's state. Programs read the last line that starts with STATE, and people read the sentences.

set_ending() {  # STATE CAUSE SENTENCE: what the log ends with, if the script exits now
    ending_state=$1
    ending_cause=$2
    ending_sentence=$3
}

print_ending() {  # on a new line, since another program may have left its last line unfinished
    printf '\nSTATE {"state": "%s", "cause": "%s"}\n' "$ending_state" "$ending_cause" >&2
    echo "${ending_state^^}: $ending_sentence" >&2
}

fail() {
    set_ending failed "${2:-settings}" "$1"  # a sentence, and a cause for programs
    exit 1
}

main "$@"
