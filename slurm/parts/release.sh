check_release() {  # sets release_warning. After the queue it ends no job, since vLLM may work all the same
#% if uses.container
    local found remedy place=${IMAGE:-the environment}
#% else
    local found remedy place='the environment'
#% endif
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
#% if uses.apptainer
    if [[ -n $IMAGE ]]; then python=("${RUNTIME[0]}" exec "$IMAGE" python3 -I); fi  # its other flags are for compute nodes
#% endif
#% if uses.shifter
    if [[ -n $IMAGE && ${RUNTIME[0]} == shifter ]]; then python=(shifter "--image=$IMAGE" python3 -I); fi
#% endif
    ((${#python[@]} > 0)) || return 0
    timeout 60 "${python[@]}" -c 'import importlib.metadata as m; print(m.version("vllm"))' 2>/dev/null </dev/null |
        grep -oE '^[0-9]+\.[0-9]+[0-9a-z.]*' | tail -n1 || true
}
