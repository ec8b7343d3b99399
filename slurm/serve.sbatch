#!/bin/bash
# Serve one model with vLLM on one node or many: tensor parallel inside each node, pipeline parallel across them.
#
#   sbatch --export=ALL --account=ACCOUNT --partition=PARTITION --nodes=2 --gpus-per-node=4 serve.sbatch MODEL [vllm flags]
#
# Download the model first. Success is a line starting READY in serve-JOBID.log, followed by commands that reach the
# server. Stop it with scancel. However the job ends, the last line of its log says why.

# --- 1. What to ask Slurm for, and what the job does. Options on the sbatch command line override the request.
#SBATCH --job-name=vllm-serve
#SBATCH --output=serve-%j.log
#SBATCH --no-requeue
#SBATCH --ntasks-per-node=1
#SBATCH --time=00:15:00
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1  # if your site wants --gres=gpu:N, put that here: the two do not override each other
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G

main() {  # runs once, on the first node
    load_settings "$@"
    check_inputs         # with CHECK_ONLY=1, the script needs no job and ends here
    choose_layout        # sets layout (TP, PP, --nnodes ...), and HEAD:PORT, where the ranks meet
    make_private_socket  # sets SOCKET
    choose_container     # sets container, which is empty without an IMAGE
    serve=("${container[@]}" vllm serve "$MODEL" "${layout[@]}" "${FLAGS[@]}")
    if declare -F before_server >/dev/null; then before_server; fi  # a function of your own, if you define one
    srun_on_every_node rank
    wait_until_ready
    report_ready         # prints READY, and the state line for programs
    watch_until_the_end
}

rank() {  # runs once on every node
    prepare_node
    if [[ $BACKEND == ray ]]; then
        join_ray
    elif ((SLURM_PROCID == 0)); then
        "${serve[@]}" --node-rank 0 --uds "$SOCKET" &
    else
        "${serve[@]}" --node-rank "$SLURM_PROCID" --headless &
    fi
    wait -n
    echo "rank $SLURM_PROCID on $SLURMD_NODENAME ended with status $?"
    exit 1  # even after a clean exit, since the job cannot work without this rank
}

# --- 2. Your site and your job. Edit them here, or export those written as NAME=${NAME:-...} before submitting.
set_up() {  # any `module load`, `source .../bin/activate` or `export`
    :
}

on_each_node() {  # the same, for what differs from node to node
    :
}

settings() {
    MODEL=''                                  # a first argument replaces it
    FLAGS=()                                  # for vllm serve; further arguments are added
    GPUS=''                                   # on each node, if asked for with --gres; empty: ask Slurm
    TP=''                                     # the tensor parallel size; empty: the model's GPUs on one node
    REPLICAS=${REPLICAS:-1}                   # copies of the model behind the one socket; each stays within a node
    BACKEND=${BACKEND:-native}                # native or ray
    IMAGE=${IMAGE:-}                          # a container; empty: the vllm on PATH
    RUNTIME=(apptainer exec --nv)             # what runs IMAGE, with its flags
    # RUNTIME may also be (singularity exec --nv) or (shifter).
    PLANNED_VLLM=''                           # the release for which the flags were chosen; empty: any
    OLDEST_VLLM=0.11.1                        # the oldest that has the model and these flags
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
    FABRIC=${FABRIC:-}                        # the fast network, such as ib0; empty: follow the node names
    LOGIN=${LOGIN:-}                          # the login node, as your laptop knows it; empty: where you submit
    SSH_PORT=${SSH_PORT:-22}                  # its port
    NODE_SSH_PORT=${NODE_SSH_PORT:-22}        # that of the compute nodes; 0 where SSH to them is forbidden
    IDLE_TIMEOUT_S=${IDLE_TIMEOUT_S:-0}       # end after this long without a request; 0: never
    READY_TIMEOUT_S=${READY_TIMEOUT_S:-1800}  # reading hundreds of GB takes a while
    JOIN_TIMEOUT_S=${JOIN_TIMEOUT_S:-120}     # for every node to report
    STUCK_TIMEOUT_S=${STUCK_TIMEOUT_S:-600}   # end after this long without a sign of life; 0: never
    LEASE_FILE=${LEASE_FILE:-}                # end when this file stops changing; a lesson's kernel sets it
    LEASE_TIMEOUT_S=${LEASE_TIMEOUT_S:-300}   # for this long
}

# To use the server inside this job, define a function `client` here. It gets $SOCKET, and the job ends when it does.

# --- 3. The steps that main and rank call. You need not read on.

# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.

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

print_state() {  # STATE [KEY VALUE]...
    local fields="\"state\": \"$1\""
    shift
    while (($# > 0)); do
        if [[ $1 == *_port || $1 == *_s ]]; then
            fields+=", \"$1\": $2"
        else
            fields+=", \"$1\": $(json_text "$2")"
        fi
        shift 2
    done
    printf '\nSTATE {%s}\n' "$fields" >&2
}

json_text() {
    local text=$1 index character
    printf '"'
    for ((index = 0; index < ${#text}; index++)); do
        character=${text:index:1}
        case $character in
            [\"\\] | [[:cntrl:]]) printf '\\u%04x' "'$character" ;;
            *) printf %s "$character" ;;
        esac
    done
    printf '"'
}

# The settings, and the checks that come before anything slow.

load_settings() {
    if [[ ${CHECK_ONLY:-} == 1 ]]; then
        # Some modules and variables exist only in a job. A missing one is no failure here.
        trap 'echo "The model and the image were not checked. See above." >&2; end_check_only' EXIT
        set_up </dev/null
        settings
        set_ending failed script "the job script itself went wrong. See the line above."
        trap print_ending EXIT
        set -euo pipefail
    else
        notice_signals
        load_site
    fi
    if [[ $# -ge 1 && $1 != -* ]]; then
        MODEL=$1
        shift
    fi
    FLAGS+=("$@")
}

check_inputs() {
    check_settings
    export_environment
    check_model
    [[ -z $IMAGE || -e $IMAGE || ${RUNTIME[0]} == shifter ]] ||
        fail "the image $IMAGE does not exist. Pull it first, with fetch.sh." image-missing
    for_further_models check_further_model
    check_release
    if [[ ${CHECK_ONLY:-} == 1 ]]; then end_check_only; fi
    check_programs
    if declare -F check_client >/dev/null; then check_client; fi
}

end_check_only() {
    trap - EXIT
    print_state checked ${release_warning:+warning "$release_warning"}
    exit 0
}

check_settings() {
    [[ -n ${SLURM_JOB_ID:-} || ${CHECK_ONLY:-} == 1 ]] || fail "this is a job script. Submit it: sbatch $0 MODEL"
    [[ -n $MODEL ]] || fail "name the model first: sbatch serve.sbatch MODEL [flags]"
    [[ $BACKEND == native || $BACKEND == ray ]] || fail "BACKEND must be native or ray."
    local positive='^[1-9][0-9]*$' zero_or_more='^(0|[1-9][0-9]*)$'
    [[ $REPLICAS =~ $positive ]] || fail "REPLICAS must be a number, 1 or more."
    [[ $JOIN_TIMEOUT_S =~ $positive && $READY_TIMEOUT_S =~ $positive && $STUCK_TIMEOUT_S =~ $zero_or_more ]] ||
        fail "each TIMEOUT_S must be a number of seconds."
    [[ $IDLE_TIMEOUT_S =~ $zero_or_more ]] || fail "each TIMEOUT_S must be a number of seconds."
    [[ $LEASE_TIMEOUT_S =~ $positive ]] || fail "each TIMEOUT_S must be a number of seconds."
    [[ $SSH_PORT =~ $positive && $NODE_SSH_PORT =~ $zero_or_more ]] || fail "SSH_PORT and NODE_SSH_PORT must be numbers."
}

export_environment() {
    unset SLURM_CLUSTERS  # it told sbatch where to send this job, which is now there
    export PATH=$PATH:/usr/sbin:/sbin NO_COLOR=1 PYTHONUNBUFFERED=1 VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1
    export VLLM_ENGINE_READY_TIMEOUT_S=$READY_TIMEOUT_S
    export VLLM_USE_FLASHINFER_SAMPLER=${VLLM_USE_FLASHINFER_SAMPLER:-0}  # 1 needs nvcc on the nodes
    export_caches
}

check_programs() {
    local program needed=(vllm curl)
    local advice="Load its module, or activate its environment and give sbatch --export=ALL."
    if [[ -n $IMAGE ]]; then needed=("${RUNTIME[0]}" curl); fi
    needed+=(ip ss)
    for program in "${needed[@]}"; do
        command -v "$program" >/dev/null || fail "$program is not on PATH. $advice" program-missing
    done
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
    trap print_ending EXIT
    set_ending failed set-up "the site's set_up, in this script's settings, went wrong. See above."
    run_strictly set_up
    set_ending failed settings "a path in this script's settings has a variable that is not set. See above."
    settings
    set_ending failed script "the job script itself went wrong. See the line above."
    set -euo pipefail
}

check_release() {  # sets release_warning. After the queue it ends no job, since vLLM may work all the same
    local found remedy place=${IMAGE:-the environment}
    found=$(installed_release)
    if [[ -z $found ]]; then return; fi
    if [[ ${CHECK_ONLY:-} == 1 ]]; then echo "vLLM $found is in $place." >&2; fi
    remedy="give shardlab --engine-version $found, or set vllm_version in the site file."
    # A build between two releases may have more than its number says.
    if [[ $found != *dev* ]] && ! printf '%s\n' "$OLDEST_VLLM" "$found" | sort -VC; then
        release_warning="$place has vLLM $found, and this model with these flags needs $OLDEST_VLLM or later."
        release_warning+=" Use a newer image or environment. To see whether other flags would do, $remedy"
        [[ ${CHECK_ONLY:-} != 1 ]] || fail "$release_warning"
    elif [[ -n $PLANNED_VLLM && $(cut -d. -f1,2 <<<"$found") != "$(cut -d. -f1,2 <<<"$PLANNED_VLLM")" ]]; then
        release_warning="$place has vLLM $found, but the flags and the plan are for $PLANNED_VLLM. The cache may be"
        release_warning+=" smaller than planned, or a flag unknown. For a job that is made for $found, $remedy"
    fi
    if [[ -n ${release_warning:-} ]]; then echo "WARNING: $release_warning" >&2; fi
}

installed_release() {  # prints vLLM's release, or nothing. It imports no vLLM, and so needs no GPU
    local python=() program
    if program=$(command -v vllm); then
        python=("$(dirname -- "$(realpath -- "$program")")/python3")
        [[ -x ${python[0]} ]] || python=(python3)
    fi
    if [[ -n $IMAGE ]]; then python=("${RUNTIME[0]}" exec "$IMAGE" python3 -I); fi  # its other flags are for compute nodes
    if [[ -n $IMAGE && ${RUNTIME[0]} == shifter ]]; then python=(shifter "--image=$IMAGE" python3 -I); fi
    ((${#python[@]} > 0)) || return 0
    timeout 60 "${python[@]}" -c 'import importlib.metadata as m; print(m.version("vllm"))' 2>/dev/null </dev/null |
        grep -oE '^[0-9]+\.[0-9]+[0-9a-z.]*' | tail -n1 || true
}

# The model. A missing file would show only after the wait in the queue.

check_model() {
    revision=main
    if [[ -n $(flag_value --revision) ]]; then revision=$(flag_value --revision); fi
    choose_model_cache has_all_files
    if [[ $HF_HUB_OFFLINE == 1 ]]; then unset HF_TOKEN; fi
    local snapshot
    snapshot=$(snapshot_in "$HF_HUB_CACHE" "$revision")
    if [[ -d $MODEL ]]; then
        check_model_folder "$MODEL" "Name the folder that has config.json, all the weights and the tokenizer."
    elif [[ ! -e $MODEL && $HF_HUB_OFFLINE == 1 ]]; then
        local places=$HF_HUB_CACHE${SHARED_MODELS:+ or $SHARED_MODELS}
        local absent="$MODEL is not a folder, and is not in $places."
        local advice="Download it first, with fetch.sh."
        if [[ $revision != main ]]; then
            absent="revision $revision of $MODEL is not downloaded to $places."
            advice="Download it first, with: bash -l fetch.sh $MODEL --revision $revision"
        fi
        [[ -d $snapshot ]] || fail "$absent $advice" model-missing
        check_model_folder "$snapshot" "$advice"
    fi
    # Offline, vLLM may not find a cached commit from its first characters.
    if [[ ${snapshot##*/} == "$revision"?* ]]; then FLAGS+=(--revision "${snapshot##*/}"); fi
}

has_all_files() {  # whether cache $1 holds all of MODEL
    [[ -z $(missing_for_vllm "$(snapshot_in "$1" "$revision")") ]]
}

check_model_folder() {  # FOLDER ADVICE
    local missing
    missing=$(missing_for_vllm "$1")
    [[ -z $missing ]] || fail "$MODEL is incomplete: $missing is not in $1. $2" model-missing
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

missing_file() {  # prints a file that the model in folder $1 needs and lacks, or nothing
    local name shards
    [[ -e $1/config.json || -e $1/params.json ]] || { echo config.json; return; }
    shards=$(grep -ohE '"[^"]+\.safetensors"' "$1/model.safetensors.index.json" 2>/dev/null ||
        grep -ohE '"[^"]+\.bin"' "$1/pytorch_model.bin.index.json" 2>/dev/null || true)
    if holds "$1" 'consolidated*.safetensors'; then  # Mistral's own format, which vLLM prefers
        :
    elif [[ -n $shards ]]; then
        while read -r name; do
            [[ -e $1/$name ]] || { echo "$name"; return; }
        done < <(tr -d '"' <<<"$shards" | sort -u)
    elif holds "$1" '*-of-[0-9]*.safetensors'; then
        echo model.safetensors.index.json
        return
    elif ! holds "$1" '*.safetensors' '*.bin' '*.pt' '*.gguf'; then
        echo model.safetensors
        return
    fi
    holds "$1" tokenizer.json tekken.json 'vocab.*' '*.model' '*.model.v*' '*.tiktoken' || echo tokenizer.json
}

holds() {  # whether folder $1 has a file that matches one of the other arguments
    local folder=$1 pattern file
    for pattern in "${@:2}"; do
        for file in "$folder"/$pattern; do
            if [[ -e $file ]]; then return 0; fi
        done
    done
    return 1
}

snapshot_in() {  # prints the folder that revision $2 of MODEL has in cache $1
    local repository=$1/models--${MODEL//\//--} commit=$2
    if [[ -f $repository/refs/$2 && -r $repository/refs/$2 ]]; then
        commit=$(<"$repository/refs/$2")
    elif [[ $2 =~ ^[0-9a-f]{7,39}$ ]]; then  # a short commit
        local same_start=("$repository/snapshots/$2"*)
        if [[ ${#same_start[@]} == 1 && -d ${same_start[0]} ]]; then commit=${same_start[0]##*/}; fi
    fi
    echo "$repository/snapshots/$commit"
}

missing_for_vllm() {  # like missing_file, but some flags make vLLM look elsewhere
    local missing
    missing=$(missing_file "$1")
    case $missing in
        config.json) [[ -n $(flag_value --hf-config-path) && -d $1 ]] || echo "$missing" ;;
        tokenizer.json) [[ -n $(flag_value --tokenizer)$(flag_value --skip-tokenizer-init) ]] || echo "$missing" ;;
        *) [[ $(flag_value --load-format) =~ dummy|sharded|tensorizer ]] || echo "$missing" ;;
    esac
}

flag_value() {  # prints the value of vLLM's flag $1, if FLAGS has it; a switch has the value "on"
    local index word value=''
    for index in "${!FLAGS[@]}"; do
        word=${FLAGS[index]%%=*}
        [[ ${word//_/-} == "$1" ]] || continue
        value=${FLAGS[index + 1]:-on}
        if [[ ${FLAGS[index]} == *=* ]]; then value=${FLAGS[index]#*=}; fi
    done
    echo "$value"
}

for_further_models() {  # calls $1 KIND NAME REVISION INDEX for each adapter and draft model that FLAGS name
    local index word flag='' draft='' draft_index draft_revision=main
    local colon_and_text='"[[:space:]]*:[[:space:]]*"([^"]*)"'
    for index in "${!FLAGS[@]}"; do
        word=${FLAGS[index]}
        if [[ $word == -* ]]; then
            flag=${word%%=*}
            [[ $word == *=* ]] || continue
            word=${word#*=}
        fi
        case ${flag//_/-} in
            --lora-m*)
                if [[ $word =~ \"path$colon_and_text ]]; then
                    "$1" adapter "$(printf %b "${BASH_REMATCH[1]//\\\//\/}")" main "$index"
                elif [[ $word == *=* ]]; then
                    "$1" adapter "${word#*=}" main "$index"
                fi
                ;;
            --spec-mo* | --speculative*.model | -sc.model)
                draft=$word
                draft_index=$index
                ;;
            --speculative*.revision | -sc.revision) draft_revision=$word ;;
            --speculative* | -sc)
                if [[ $word =~ \"revision$colon_and_text ]]; then draft_revision=${BASH_REMATCH[1]}; fi
                if [[ $word =~ \"model$colon_and_text ]]; then
                    draft=$(printf %b "${BASH_REMATCH[1]//\\\//\/}")
                    draft_index=$index
                fi
                ;;
        esac
    done
    # In place of a model, it may be a method or a Python class.
    [[ $draft =~ ^(\[?ngram[]_gpu]*|suffix|extract_hidden_states|[[:alnum:]_]+(\.[[:alnum:]_]+)+)?$ && ! -e $draft ]] ||
        "$1" 'draft model' "$draft" "$draft_revision" "$draft_index"
}

is_hub_id() {
    [[ $1 =~ ^[[:alnum:]_][[:alnum:]_.-]*/[[:alnum:]_][[:alnum:]_.-]*$ && ! -e $1 ]]
}

missing_in_further_model() {  # KIND FOLDER: like missing_file. Neither kind needs a tokenizer
    if [[ $1 != adapter ]]; then
        missing_file "$2" | grep -v '^tokenizer' || true
    elif [[ ! -e $2/adapter_config.json ]]; then
        echo adapter_config.json
    else
        holds "$2" 'adapter_model.*' || echo adapter_model.safetensors
    fi
}

check_further_model() {  # KIND NAME REVISION INDEX; adds the folder that it needs to further_folders
    local folder=$2 missing
    if [[ $2 == *://* ]]; then return; fi
    if is_hub_id "$2"; then
        if [[ $HF_HUB_OFFLINE == 1 ]]; then find_further_model "$@"; fi
        return
    fi
    if [[ $1 == adapter ]]; then folder=${folder/#\~\//$HOME/}; fi
    [[ -e $folder ]] || fail "the $1 $2 does not exist. Name its folder, or its Hub id (owner/name)."
    if [[ -d $folder ]]; then
        missing=$(missing_in_further_model "$1" "$folder")
        [[ -z $missing ]] || fail "the $1 $2 is incomplete: it has no $missing. Name the folder with that file."
    fi
    further_folders+=("$(realpath --no-symlinks -- "$folder")")
}

find_further_model() {  # KIND HUB_ID REVISION INDEX
    local cache snapshot word=${FLAGS[$4]}
    for cache in "$HF_HUB_CACHE" "${model_caches[@]}"; do
        snapshot=$(MODEL=$2 snapshot_in "$cache" "$3")
        [[ -d $cache && -z $(missing_in_further_model "$1" "$snapshot") ]] || continue
        further_folders+=("$cache/models--${2//\//--}")
        if [[ $cache == "$HF_HUB_CACHE" ]]; then return; fi
        # vLLM looks only in the model's cache, so it gets the folder in place of the id.
        if [[ $word =~ ^(.*\"(path|model)\"[^\"]*\")[^\"]*(.*)$ ]]; then
            FLAGS[$4]=${BASH_REMATCH[1]}$snapshot${BASH_REMATCH[3]}
        else
            FLAGS[$4]=${word%"$2"}$snapshot
        fi
        return
    done
    fail "the $1 $2 is not a folder, and is not complete in $HF_HUB_CACHE. Download it on a login \
node, with fetch.sh and the same flags for vLLM after --." model-missing
}

choose_layout() {
    mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    export NODES=${#nodes[@]}
    if ((NODES == 1)); then BACKEND=native; fi  # one node has no use for Ray
    choose_head
    choose_port
    share_out_gpus
    layout=(--tensor-parallel-size "$TP" --pipeline-parallel-size "$PP")
    if ((REPLICAS > 1)); then layout+=(--data-parallel-size "$REPLICAS" --data-parallel-rpc-port $((PORT + 1))); fi
    if [[ $BACKEND == ray ]]; then
        ((REPLICAS == 1)) || fail "REPLICAS needs BACKEND=native."
        layout+=(--distributed-executor-backend ray)
        return
    fi
    layout+=(--distributed-executor-backend mp)
    layout+=(--nnodes "$NODES" --master-addr "$HEAD" --master-port "$PORT")
}

choose_port() {  # the job uses PORT and the next one
    export PORT=$((20000 + SLURM_JOB_ID % 5000 * 2))
    while [[ -n $(ss -Htan "( sport = :$PORT or sport = :$((PORT + 1)) )") ]]; do
        PORT=$((20000 + RANDOM % 5000 * 2))
    done
}

share_out_gpus() {  # sets TP and PP
    GPUS=${SLURM_GPUS_PER_NODE:-$GPUS}
    if [[ -z $GPUS ]]; then  # where a job gets whole nodes, this script sees more GPUs than its tasks do
        GPUS=$(srun --export=ALL --nodes=1 --ntasks=1 printenv SLURM_GPUS_ON_NODE 2>/dev/null </dev/null) || GPUS=1
    fi
    export GPUS=${GPUS##*:}  # "a100:4" becomes 4
    local gpus_of_model=$((NODES * GPUS))
    if ((REPLICAS > 1 && (REPLICAS % NODES != 0 || gpus_of_model % REPLICAS != 0))); then
        fail "$REPLICAS replicas cannot share $NODES x $GPUS GPUs evenly, each within a node. Change REPLICAS."
    fi
    gpus_of_model=$((gpus_of_model / REPLICAS))
    TP=${TP:-$((gpus_of_model < GPUS ? gpus_of_model : GPUS))}
    ((gpus_of_model % TP == 0)) || fail "TP=$TP does not divide the model's $gpus_of_model GPUs."
    PP=$((gpus_of_model / TP))
}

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
        # Replicas send each other activations only if they share experts.
        if ((REPLICAS > 1)) && [[ -z $(in_ranks_log ' EP rank \d') ]]; then return; fi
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
    export RANK_DIR=$private.w  # each node gets a folder of this name, for vLLM's own sockets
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

# The container.

choose_container() {  # a prefix for each command; variables pass into it, so none goes on a command line
    container=()
    if [[ -z $IMAGE ]]; then return; fi
    hide_host_software
    container=("${RUNTIME[@]}")
    if [[ ${RUNTIME[0]} == shifter ]]; then  # it sees /tmp and the site's file systems by itself
        container+=("--image=$IMAGE")
        return
    fi
    local path
    for path in /tmp "$HF_HUB_CACHE" "${XDG_CACHE_HOME:-}" "${HF_HOME:-}" "${VLLM_CACHE_ROOT:-}" \
        "${TRITON_CACHE_DIR:-}"; do
        bind "$path"
    done
    if [[ $HF_HUB_OFFLINE != 1 ]]; then bind "${HF_TOKEN_PATH:-}"; fi
    if [[ -e $MODEL ]]; then
        MODEL=$(realpath -- "$MODEL")
        bind_with_links "$MODEL"
    else
        bind_with_links "$HF_HUB_CACHE/models--${MODEL//\//--}"
    fi
    for path in "${FLAGS[@]}"; do bind "${path#*=}"; done  # such as a chat template
    for path in "${further_folders[@]}"; do bind_with_links "$path"; done
    container+=("$IMAGE")
}

hide_host_software() {
    export PYTHONNOUSERSITE=1  # or your own packages and compilers would replace the image's
    unset PYTHONPATH PYTHONHOME CC CXX CUDA_HOME
    unset SSL_CERT_FILE SSL_CERT_DIR  # these name files that the image does not have
}

bind() {  # lets the container see path $1, under that name and under its real one
    [[ $1 == /?* && -e $1 && " ${container[*]} " != *" --bind $1 "* ]] || return 0
    local path
    for path in "$(realpath -- "$1")" "$(realpath --no-symlinks -- "$1")"; do
        [[ $path != *[,:]* ]] || fail "a container cannot be given $path. Rename it without , and :"
        [[ " ${container[*]} " == *" --bind $path "* ]] || container+=(--bind "$path")
    done
}

bind_with_links() {  # binds path $1, and whatever the links in it lead to. $2 counts the links followed so far
    [[ $1 == /?* && -e $1 && ${2:-0} -lt 8 ]] || return 0
    local link links target
    if [[ -d $1 && ! -L $1 ]]; then bind "$1"; else bind "${1%/*}"; fi
    [[ -d $1 || -L $1 ]] || return 0
    mapfile -d '' links < <(find "$1" -maxdepth 3 -type l -print0)
    for link in "${links[@]}"; do
        target=$(readlink -- "$link")
        if [[ $target == /* ]]; then
            bind_with_links "$target" $((${2:-0} + 1))
        else  # the container may know the link's folder under either name
            bind_with_links "$(realpath -m --no-symlinks -- "${link%/*}/$target")" $((${2:-0} + 1))
            bind_with_links "$(realpath -- "$link")" $((${2:-0} + 1))
        fi
    done
}

# One rank on each node.

srun_on_every_node() {  # runs function $1 in the background, and keeps a copy of its output in ranks.log
    local log_filter=(cat)
    export -f rank prepare_node hide_broken_torchcodec avoid_deep_gemm_without_nvcc
    export -f on_each_node run_strictly
    export -f require_success
    export -f fail_on_this_node
    export -f choose_interface own_address
    ask_nccl_to_name_its_network
    export BACKEND
    if [[ $BACKEND == ray ]]; then prepare_ray; fi
    echo "serving $MODEL on ${nodes[*]}: ${IMAGE:-$(command -v vllm)} ${layout[*]}"  # not FLAGS, which may hold a key
    print_state starting model "$MODEL" nodes "${nodes[*]}"
    : >"$private/ranks.log"
    srun --label --kill-on-bad-exit=1 --export=ALL --ntasks="$NODES" --ntasks-per-node=1 \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c "$(declare -p container serve); $1" \
        > >(trap '' TERM; tee "$private/ranks.log" | "${log_filter[@]}") 2>&1 &
    srun_pid=$!
}

fail_on_this_node() {  # SENTENCE
    echo "error: $1" >&2
    sleep 0.5  # when this rank ends, srun stops the others, and then drops the lines that have not arrived
    exit 1
}

prepare_node() {  # tells vLLM which network and which private folder to use
    trap 'trap - EXIT; exit 143' TERM  # a node that Slurm stops has not failed
    trap 'fail_on_this_node "on_each_node failed on $SLURMD_NODENAME."' EXIT
    run_strictly on_each_node
    trap - EXIT

    choose_interface
    if ! mkdir -m 700 "$RANK_DIR" 2>/dev/null && [[ ! -O $RANK_DIR || -L $RANK_DIR ]]; then
        fail_on_this_node "cannot make $RANK_DIR."
    fi
    trap 'rm -rf "$RANK_DIR"' EXIT
    trap 'rm -rf "$RANK_DIR"; wait; exit' TERM  # tidy up first, then let vLLM shut down
    export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-$GLOO_SOCKET_IFNAME}
    export VLLM_RPC_BASE_PATH=$RANK_DIR TMPDIR=$RANK_DIR
    export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$RANK_DIR/triton}  # nodes that compile into one shared folder collide
    echo "rank $SLURM_PROCID is on $SLURMD_NODENAME at $VLLM_HOST_IP ($GLOO_SOCKET_IFNAME)"
    ulimit -S -l hard  # a job inherits the login node's limit on locked memory, and InfiniBand needs more
    hide_broken_torchcodec "$RANK_DIR/python"
    avoid_deep_gemm_without_nvcc
}

hide_broken_torchcodec() {  # with a module of the same name, in folder $1
    # vLLM's CUDA 12 images hold a torchcodec for CUDA 13. vLLM can do without torchcodec, but not with that one.
    local answer
    answer=$("${container[@]}" python3 -c 'import torchcodec' 2>&1 </dev/null || true)
    if grep -q '^OSError' <<<"$answer"; then
        mkdir -p "$1"
        echo 'raise ImportError("This torchcodec cannot load its libraries.")' >"$1/torchcodec.py"
        export PYTHONPATH=$1${PYTHONPATH:+:$PYTHONPATH}
    fi
}

avoid_deep_gemm_without_nvcc() {  # vLLM chooses DeepGEMM for block-FP8 weights, and before 0.34 does not look for nvcc
    [[ -z ${VLLM_USE_DEEP_GEMM:-} ]] || return 0
    local release
    # shellcheck disable=SC2016
    local ask='toolkit=${CUDA_HOME:-$CUDA_PATH}
        if [ -n "$toolkit" ]; then PATH=$toolkit/bin; else PATH=$PATH:/usr/local/cuda/bin; fi
        nvcc --version'
    release=$("${container[@]}" sh -c "$ask" 2>/dev/null </dev/null | grep -oP 'release \K[0-9.]+') || release=0
    if ! printf '12.9\n%s\n' "$release" | sort -VC; then export VLLM_USE_DEEP_GEMM=0; fi
}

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

# Waiting, and noticing trouble.

wait_until_ready() {
    until ask /health; do  # the socket exists long before the model is loaded
        fail_if_a_rank_ended
        stop_if_lease_ended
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
    if grep -qE '^ *[0-9]+: error: on_each_node failed' "$private/ranks.log"; then
        fail "the site's set_up for each node, on_each_node, went wrong. See above." set-up
    fi
    if grep -qE '^ *[0-9]+: error: .* Check FABRIC' "$private/ranks.log"; then cause=network; fi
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
    [[ $BACKEND == native ]] || grep -q 'All nodes have joined' "$private/ranks.log" ||
        fail "not every node has joined Ray in $JOIN_TIMEOUT_S s. Check FABRIC, or raise JOIN_TIMEOUT_S." node-missing
}

stop_if_lease_ended() {  # this compares contents, since the two machines' clocks may differ
    [[ -n $LEASE_FILE ]] || return 0
    local now
    now=$(cat "$LEASE_FILE" 2>/dev/null || true)
    if [[ $now != "${lease:-}" ]]; then
        lease=$now
        renewed_at=$SECONDS
    elif ((SECONDS - ${renewed_at:-0} > LEASE_TIMEOUT_S)); then
        rm -f -- "$LEASE_FILE"
        end_well "the notebook's kernel that submitted this job has ended." owner-ended
    fi
}

# The report, once the server answers.

report_ready() {
    local load_s transport=local warning='' fields=(node "${nodes[0]}" socket "$SOCKET")
    echo "READY after $SECONDS s: node=${nodes[0]} socket=$SOCKET"
    print_how_to_connect
    load_s=$(in_ranks_log '(Loading weights took|Model loading took \S+ GiB memory and) \K[0-9.]+' |
        LC_ALL=C awk '$1 > most { most = $1 } END { if (NR) printf "%.0f", most }')
    if [[ -n $load_s ]]; then echo "Loading: the slowest rank read its weights in $load_s s."; fi
    print_transport
    print_state ready "${fields[@]}" ready_s "$SECONDS" load_s "${load_s:-null}" transport "$transport" warning "$warning"
}

in_ranks_log() {  # prints each different match of pattern $1
    LC_ALL=C grep -aoP "$1" "$private/ranks.log" | sort -u || true
}

print_how_to_connect() {  # also adds the route to the fields of the state line
    local login=${LOGIN:-${SLURM_SUBMIT_HOST:-}} user shardlab tunnel
    user=$(id -un)
    shardlab=$(command -v shardlab || echo shardlab)
    cat <<TEXT
Try: srun --jobid=$SLURM_JOB_ID --overlap --gres=none -N1 -n1 -w ${nodes[0]} curl -s --noproxy '*' --unix-socket $SOCKET \
http://localhost/v1/completions -H 'Content-Type: application/json' -d '{"prompt": "The capital of France is"}'
TEXT
    # Without SSH to the node, the login node passes requests on through Slurm.
    tunnel="-p $SSH_PORT -L 127.0.0.1:8000:$private.login/api.sock $user@$login"
    tunnel+=" \"'$shardlab' tunnel $SLURM_JOB_ID --relay\""
    if [[ $NODE_SSH_PORT != 0 ]] && tmp_is_private; then
        echo "This job has a private /tmp, which ssh to ${nodes[0]} may not see. So the tunnel goes through Slurm."
        NODE_SSH_PORT=0
    elif [[ $NODE_SSH_PORT != 0 ]]; then
        tunnel="-N -J $user@$login:$SSH_PORT -L 127.0.0.1:8000:$SOCKET $user@${nodes[0]}"
        [[ $NODE_SSH_PORT == 22 ]] || tunnel+=" -p $NODE_SSH_PORT"
    fi
    echo "On your laptop: ssh -o ExitOnForwardFailure=yes -o ServerAliveInterval=60 $tunnel"
    fields+=(user "$user" login "$login" ssh_port "$SSH_PORT" node_ssh_port "$NODE_SSH_PORT" shardlab "$shardlab")
}

tmp_is_private() {  # whether this job's /tmp is another folder than the node's own
    # shellcheck disable=SC2016
    local mount_of_tmp='$5 == "/tmp" { mount = $3 " " $4 } END { print mount }' ours nodes_own
    ours=$(awk "$mount_of_tmp" /proc/self/mountinfo)
    if nodes_own=$(awk "$mount_of_tmp" /proc/1/mountinfo 2>/dev/null) && [[ $ours != "$nodes_own" ]]; then
        return 0
    fi
    [[ ${ours#* } == *"$SLURM_JOB_ID"* ]]  # some sites hide other users' processes
}

# Watching the server. /health would not do: it reports success while a rank is stuck.

watch_until_the_end() {
    local interval_s=60 checked_at=$SECONDS alive_at=$SECONDS counters='' answers=0
    if ((STUCK_TIMEOUT_S > 0 && STUCK_TIMEOUT_S / 10 < interval_s)); then interval_s=$((STUCK_TIMEOUT_S / 10)); fi
    if ((IDLE_TIMEOUT_S > 0 && IDLE_TIMEOUT_S / 10 < interval_s)); then interval_s=$((IDLE_TIMEOUT_S / 10)); fi
    local active_at=$SECONDS
    read_counters || true
    if declare -F client >/dev/null; then
        client &
        client_pid=$!
    fi
    while true; do
        fail_if_a_rank_ended
        stop_if_client_ended
        stop_if_lease_ended
        sleep 1
        if ((SECONDS - checked_at > interval_s)); then
            checked_at=$SECONDS
            look_for_work
            stop_if_stuck
            stop_if_idle
        fi
    done
}

stop_if_client_ended() {
    if [[ -z ${client_pid:-} ]] || kill -0 "$client_pid" 2>/dev/null; then return 0; fi
    wait "$client_pid" || fail "the job's client ended with status $?. Its own lines, above, say why." client
    end_well "the work is done." client-done
}

read_counters() {  # sets counters, which change whenever vLLM takes a step; they are empty with --disable-log-stats
    local metrics
    metrics=$(ask /metrics 20) || return
    counters=$(grep -E '^vllm:((prompt|generation)_tokens_total|kv_cache_usage_perc)' <<<"$metrics" | sort || true)
}

look_for_work() {  # notes the time if the server has done something
    local before=$counters answers_before=$answers
    if read_counters; then
        # Without counters, a busy server looks like an idle one, so it must count as busy.
        [[ $counters != "$before" || -z $counters ]] || return 0
    else  # a server that is too busy for /metrics still logs its answers
        answers=$(LC_ALL=C grep -acE '"POST /.*" 200|generation throughput: [1-9]' "$private/ranks.log" || true)
        ((answers > answers_before)) || return 0
    fi
    active_at=$SECONDS
    alive_at=$SECONDS
}

send_test_request() {  # asks a quiet server for one token, which does not count as work
    local status key=${VLLM_API_KEY:-none}
    if [[ -n $(flag_value --api-key) ]]; then key=$(flag_value --api-key); fi
    local tokens_before
    tokens_before=$(generated_tokens)
    status=$(curl -s --max-time $((interval_s + 5)) --noproxy '*' --unix-socket "$SOCKET" -o /dev/null \
        -w '%{http_code}' http://localhost/v1/completions -H 'Content-Type: application/json' \
        -H @- -d '{"prompt": "Hello", "max_tokens": 1}' <<<"Authorization: Bearer $key" || true)
    [[ $status == [24]* ]] || return 0  # a refusal is a sign of life too, since some models generate no text
    alive_at=$SECONDS
    sleep 1
    read_counters || true
    if (($(generated_tokens) > tokens_before + 1)); then active_at=$SECONDS; fi
}

stop_if_stuck() {
    ((STUCK_TIMEOUT_S > 0)) || return 0
    if ((SECONDS - alive_at >= STUCK_TIMEOUT_S / 3)); then send_test_request; fi
    ((SECONDS - alive_at >= STUCK_TIMEOUT_S)) || return 0
    local reason="its API is down too, so look at the first node"
    if ask /health; then reason="its API still answers, so a rank, a GPU or the network between them has stopped"; fi
    fail "the server has been stuck for $STUCK_TIMEOUT_S s, and a test request got no token; $reason." stuck
}

stop_if_idle() {
    if ((IDLE_TIMEOUT_S > 0 && SECONDS - active_at >= IDLE_TIMEOUT_S)); then
        end_well "no request for $IDLE_TIMEOUT_S s, so the GPUs go back." idle
    fi
}

generated_tokens() {
    awk '/^vllm:generation_tokens_total/ { sum += $NF } END { printf "%.0f", sum }' <<<"$counters"
}

main "$@"
