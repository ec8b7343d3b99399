# The container.

choose_container() {  # a prefix for each command; variables pass into it, so none goes on a command line
    container=()
    if [[ -z $IMAGE ]]; then return; fi
    hide_host_software
    container=("${RUNTIME[@]}")
#% if uses.shifter
    if [[ ${RUNTIME[0]} == shifter ]]; then  # it sees /tmp and the site's file systems by itself
        container+=("--image=$IMAGE")
        return
    fi
#% endif
#% if uses.apptainer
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
#% if uses.further_models
    for path in "${further_folders[@]}"; do bind_with_links "$path"; done
#% endif
    container+=("$IMAGE")
#% endif
}
