read_arguments() {  # also sets wanted, the model as the messages name it
#% if uses.further_models
    local usage="bash fetch.sh MODEL [--revision REV] [-- vllm serve flags]" own=()
    while (($# > 0)) && [[ $1 != -- ]]; do
        own+=("$1")
        shift
    done
    FLAGS+=("${@:2}")
    set -- "${own[@]}"
#% else
    local usage="bash fetch.sh MODEL [--revision REV]"
    [[ " $* " != *" -- "* ]] || fail "this script was made without vLLM's flags. Give them to shardlab script --fetch."
#% endif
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
