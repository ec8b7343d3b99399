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
#% if uses.apptainer
#% set or_shifter = " || ${RUNTIME[0]} == shifter" if uses.shifter else ""
    [[ -z $IMAGE || -e $IMAGE@@or_shifter@@ ]] ||
        fail "the image $IMAGE does not exist. Pull it first, with fetch.sh." image-missing
#% endif
#% if uses.further_models
    for_further_models check_further_model
#% endif
    check_release
    if [[ ${CHECK_ONLY:-} == 1 ]]; then end_check_only; fi
    check_programs
#% if uses.own_steps
    if declare -F check_client >/dev/null; then check_client; fi
#% endif
}

end_check_only() {
    trap - EXIT
    print_state checked ${release_warning:+warning "$release_warning"}
    exit 0
}

check_settings() {
    [[ -n ${SLURM_JOB_ID:-} || ${CHECK_ONLY:-} == 1 ]] || fail "this is a job script. Submit it: sbatch $0 MODEL"
    [[ -n $MODEL ]] || fail "name the model first: sbatch serve.sbatch MODEL [flags]"
#% if flags_without_steps
    local without_steps=' (@@flags_without_steps@@)'
    [[ ! " ${FLAGS[*]} " =~ $without_steps ]] ||
        fail "this script was made without the steps for ${BASH_REMATCH[1]%[ =]}. Give that flag to shardlab script."
#% endif
#% if not uses.file_flags
    [[ " ${FLAGS[*]}" != *" --api"[-_]key* ]] || fail "other users can read a key in a flag. Export it as VLLM_API_KEY."
#% endif
#% if uses.ray
    [[ $BACKEND == native || $BACKEND == ray ]] || fail "BACKEND must be native or ray."
#% endif
    local positive='^[1-9][0-9]*$' zero_or_more='^(0|[1-9][0-9]*)$'
#% if uses.replicas
    [[ $REPLICAS =~ $positive ]] || fail "REPLICAS must be a number, 1 or more."
#% endif
    [[ $JOIN_TIMEOUT_S =~ $positive && $READY_TIMEOUT_S =~ $positive && $STUCK_TIMEOUT_S =~ $zero_or_more ]] ||
        fail "each TIMEOUT_S must be a number of seconds."
#% if uses.idle
    [[ $IDLE_TIMEOUT_S =~ $zero_or_more ]] || fail "each TIMEOUT_S must be a number of seconds."
#% endif
#% if uses.lease
    [[ $LEASE_TIMEOUT_S =~ $positive ]] || fail "each TIMEOUT_S must be a number of seconds."
#% endif
#% if uses.tunnel
    [[ $SSH_PORT =~ $positive && $NODE_SSH_PORT =~ $zero_or_more ]] || fail "SSH_PORT and NODE_SSH_PORT must be numbers."
#% endif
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
#% if uses.container
    if [[ -n $IMAGE ]]; then needed=("${RUNTIME[0]}" curl); fi
#% endif
#% if uses.port
    needed+=(ip ss)
#% endif
    for program in "${needed[@]}"; do
        command -v "$program" >/dev/null || fail "$program is not on PATH. $advice" program-missing
    done
}
