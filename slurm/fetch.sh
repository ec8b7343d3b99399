#!/bin/bash
# Download what serve.sbatch needs: the container image, if any, the model, and any adapter or draft model.
#
#   bash fetch.sh MODEL [--revision REV] [-- vllm serve flags]
#
# Run it where there is a network, which usually means a login node. It may be run again after an interruption.
# For a gated model, run `hf auth login` first, or export HF_TOKEN: no token belongs in this file.

main() {
    load_site
    read_arguments "$@"
    choose_caches
    container=()
    if [[ -n $IMAGE ]]; then fetch_image; fi
    fetch_model
    for_further_models fetch_further_model
    if [[ -n $IMAGE ]]; then check_image; fi
    echo "Ready to serve $wanted offline."
}

# --- Your site. Keep these the same as in the job's script.
set_up() {  # any `module load`, `source .../bin/activate` or `export`
    :
}

settings() {
    MODEL=''                                  # a first argument replaces it
    REVISION=main                             # of that model: a branch, a tag or a commit; --revision replaces it
    FLAGS=()                                  # those of vllm serve that name an adapter or a draft model
    IMAGE=${IMAGE:-}                          # a container; empty: none
    IMAGE_SOURCE=${IMAGE_SOURCE:-$(vllms_own_image)}  # what IMAGE is made from
    RUNTIME=(apptainer exec --nv)             # what runs IMAGE
    # RUNTIME may also be (singularity exec --nv) or (shifter).
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
}

# --- The steps that main calls.

# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.

fail() {
    echo "FAILED: $1" >&2
    exit 1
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
    trap 'fail "set_up, above. If only compute nodes have modules, use: srun OPTIONS bash -l $0"' EXIT
    run_strictly set_up
    trap - EXIT
    settings
    set -euo pipefail
}

read_arguments() {  # also sets wanted, the model as the messages name it
    local usage="bash fetch.sh MODEL [--revision REV] [-- vllm serve flags]" own=()
    while (($# > 0)) && [[ $1 != -- ]]; do
        own+=("$1")
        shift
    done
    FLAGS+=("${@:2}")
    set -- "${own[@]}"
    if [[ -n ${1:-} && $1 != -* ]]; then
        if [[ -n $MODEL ]]; then REVISION=main; fi  # the one in the settings belongs to the model there
        MODEL=$1
        shift
    fi
    [[ -n $MODEL ]] || fail "name the model: $usage"
    if [[ $# == 2 && $1 == --revision ]]; then
        REVISION=$2
    elif [[ $# == 1 && $1 == --revision=* ]]; then
        REVISION=${1#*=}
    elif [[ -n $* ]]; then
        fail "these arguments are not understood. Use: $usage"
    fi
    [[ $REVISION =~ ^[[:alnum:]_][[:alnum:]_.+/-]*$ && $REVISION != *..* ]] ||
        fail "the revision is not valid. Give a branch, a tag or a commit, such as main, v1.0 or refs/pr/1."
    wanted=$MODEL
    if [[ $REVISION != main ]]; then wanted="revision $REVISION of $MODEL"; fi
}

is_shared() {  # whether folder $1 is the class's
    [[ -n $SHARED_MODELS ]] && [[ $1 == "$SHARED_MODELS" || $1 -ef $SHARED_MODELS ]]
}

choose_caches() {
    caches=${XDG_CACHE_HOME:-$HOME/.cache}
    if [[ -n $SCRATCH_DIR ]]; then caches=$SCRATCH_DIR/cache; fi

    # A class's kernel points HF_HUB_CACHE at the shared folder, and nothing may be downloaded there.
    if [[ -z $SHARED_MODELS && -d ${HF_HUB_CACHE:-} && ! -w $HF_HUB_CACHE ]]; then SHARED_MODELS=$HF_HUB_CACHE; fi
    if is_shared "${HF_HUB_CACHE:-}"; then unset HF_HUB_CACHE; fi

    # Only the models move. HF_HOME also holds your token, which should not go to a shared scratch folder.
    export HF_HUB_CACHE=${HF_HUB_CACHE:-${HF_HOME:-$caches/huggingface}/hub}
    export HF_XET_CACHE=${HF_XET_CACHE:-$caches/xet} HF_HUB_OFFLINE=0 HF_HUB_DISABLE_TELEMETRY=1

    # A container may not see the token's file. It does get our variables, and none goes on a command line.
    local token_file=${HF_TOKEN_PATH:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/token}
    if [[ -z ${HF_TOKEN:-} && -r $token_file ]]; then
        HF_TOKEN=$(<"$token_file")
        export HF_TOKEN
    fi
}

make_own_cache() {
    if is_shared "$HF_HUB_CACHE"; then
        fail "$HF_HUB_CACHE is the class's folder. Set HF_HOME to a folder of your own."
    fi
    mkdir -p "$HF_HUB_CACHE" "$HF_XET_CACHE" || fail "cannot write to $HF_HUB_CACHE. Check SCRATCH_DIR."
}

fetch_model() {
    if [[ -e $MODEL ]]; then return; fi
    if [[ -n $SHARED_MODELS && -z $(missing_file "$(snapshot_in "$SHARED_MODELS" "$REVISION")") ]]; then
        echo "$wanted is already in $SHARED_MODELS"
        return
    fi
    make_own_cache
    local download=("${container[@]}" hf download "$MODEL" --revision "$REVISION")
    # Many repositories hold the weights twice, in a second format.
    "${download[@]}" --exclude 'original/*' --exclude 'onnx/*' --exclude 'metal/*' --exclude 'consolidated*' ||
        fail "could not download $wanted. Check the spelling and the network; if it is gated, run: hf auth login"
    local missing
    missing=$(missing_file "$(snapshot_in "$HF_HUB_CACHE" "$REVISION")")
    if [[ $missing == *.safetensors ]]; then  # a few have the weights only in that format
        "${download[@]}" --include 'consolidated*' || true
        missing=$(missing_file "$(snapshot_in "$HF_HUB_CACHE" "$REVISION")")
    fi
    [[ -z $missing ]] || fail "$wanted still lacks $missing. Check the network, and that the repository has that file."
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

fetch_further_model() {  # KIND NAME REVISION
    is_hub_id "$2" || return 0
    local missing
    missing=$(missing_in_further_model "$1" "$(MODEL=$2 snapshot_in "$SHARED_MODELS" "$3")")
    if [[ -n $SHARED_MODELS && -z $missing ]]; then return; fi
    make_own_cache
    "${container[@]}" hf download "$2" --revision "$3" --exclude 'original/*' --exclude 'onnx/*' ||
        fail "could not download the $1 $2. Check the spelling and the network; if it is gated, run: hf auth login"
    missing=$(missing_in_further_model "$1" "$(MODEL=$2 snapshot_in "$HF_HUB_CACHE" "$3")")
    [[ -z $missing ]] || fail "the $1 $2 lacks $missing. Check that the repository has that file."
}

fetch_image() {  # also sets container, the prefix for a command that runs in the image
    command -v "${RUNTIME[0]}" >/dev/null || fail "${RUNTIME[0]} is not on PATH. Load its module."
    hide_host_software
    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1  # a login node limits your threads
    if [[ ${RUNTIME[0]} == shifter ]]; then
        shifterimg pull "$IMAGE" || fail "could not pull $IMAGE. Check its name."
        container=(shifter "--image=$IMAGE")
    fi
    if [[ ${RUNTIME[0]} != shifter ]]; then
        if [[ ! -e $IMAGE ]]; then build_image; fi
        mkdir -p "$HF_HUB_CACHE" "$HF_XET_CACHE" 2>/dev/null || true  # fetch_model says so, if it needs them
        container=("${RUNTIME[0]}" exec)  # its other flags are for compute nodes
        local path
        for path in /tmp "$HF_HUB_CACHE" "$HF_XET_CACHE" "${HF_HOME:-}"; do bind "$path"; done
        container+=("$IMAGE")
    fi
    echo "The image is $IMAGE"
}

vllms_own_image() {  # of the release in the name of IMAGE, as in vllm-openai_vX.Y.Z.sif, or else of the course's
    local release=0.32.0 name=${IMAGE##*/} minor
    if [[ $name =~ vllm(-openai)?(-rocm)?[:_-]v?(0\.[0-9]+)(\.[0-9]+)? ]]; then
        release=${BASH_REMATCH[3]}${BASH_REMATCH[4]:-.0}
    fi
    minor=$(cut -d. -f2 <<<"$release")
    if [[ $name == *rocm* ]]; then
        echo "docker://vllm/vllm-openai-rocm:v$release"
    elif ((10#$minor >= 20 && 10#$minor <= 32)); then  # these also have a CUDA 12 build, which suits most drivers
        echo "docker://vllm/vllm-openai:v$release-cu129"
    else
        echo "docker://vllm/vllm-openai:v$release"
    fi
}

build_image() {
    local layers=$caches/apptainer  # unpacking takes tens of GB
    mkdir -p "$layers/tmp" "$(dirname -- "$IMAGE")" || fail "cannot write to $layers or $IMAGE. Check SCRATCH_DIR."
    export APPTAINER_CACHEDIR=${APPTAINER_CACHEDIR:-$layers} APPTAINER_TMPDIR=${APPTAINER_TMPDIR:-$layers/tmp}
    export SINGULARITY_CACHEDIR=$APPTAINER_CACHEDIR SINGULARITY_TMPDIR=${SINGULARITY_TMPDIR:-$APPTAINER_TMPDIR}
    "${RUNTIME[0]}" build --force "$IMAGE.partial" "$IMAGE_SOURCE" ||
        fail "could not pull $IMAGE_SOURCE. It needs a network and room in $layers. If killed, run it in a job."
    mv -- "$IMAGE.partial" "$IMAGE"
}

check_image() {  # an image that cannot import vLLM would fail only after the wait in the queue
    work=$(mktemp -d /tmp/vllm-check.XXXXXX)
    trap 'rm -rf "$work"' EXIT
    echo "Importing vLLM in the image, which may take a minute. Warnings about a missing GPU are normal here."
    hide_broken_torchcodec "$work"
    HF_HUB_OFFLINE=1 "${container[@]}" python3 -c 'import vllm.entrypoints.cli.serve' </dev/null ||
        fail "the model is here, but vLLM cannot be imported in $IMAGE. See the error above, and use another image."
}

hide_host_software() {
    export PYTHONNOUSERSITE=1  # or your own packages and compilers would replace the image's
    unset PYTHONPATH PYTHONHOME CC CXX CUDA_HOME
    unset SSL_CERT_FILE SSL_CERT_DIR  # these name files that the image does not have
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

bind() {  # lets the container see path $1, under that name and under its real one
    [[ $1 == /?* && -e $1 && " ${container[*]} " != *" --bind $1 "* ]] || return 0
    local path
    for path in "$(realpath -- "$1")" "$(realpath --no-symlinks -- "$1")"; do
        [[ $path != *[,:]* ]] || fail "a container cannot be given $path. Rename it without , and :"
        [[ " ${container[*]} " == *" --bind $path "* ]] || container+=(--bind "$path")
    done
}

main "$@"
