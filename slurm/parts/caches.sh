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
