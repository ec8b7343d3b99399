fetch_image() {  # also sets container, the prefix for a command that runs in the image
    command -v "${RUNTIME[0]}" >/dev/null || fail "${RUNTIME[0]} is not on PATH. Load its module."
    hide_host_software
    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1  # a login node limits your threads
#% if uses.shifter
    if [[ ${RUNTIME[0]} == shifter ]]; then
        shifterimg pull "$IMAGE" || fail "could not pull $IMAGE. Check its name."
        container=(shifter "--image=$IMAGE")
    fi
#% endif
#% if uses.apptainer
    if [[ ${RUNTIME[0]} != shifter ]]; then
        if [[ ! -e $IMAGE ]]; then build_image; fi
        mkdir -p "$HF_HUB_CACHE" "$HF_XET_CACHE" 2>/dev/null || true  # fetch_model says so, if it needs them
        container=("${RUNTIME[0]}" exec)  # its other flags are for compute nodes
        local path
        for path in /tmp "$HF_HUB_CACHE" "$HF_XET_CACHE" "${HF_HOME:-}"; do bind "$path"; done
        container+=("$IMAGE")
    fi
#% endif
    echo "The image is $IMAGE"
}

#% if stands_alone
vllms_own_image() {  # of the release in the name of IMAGE, as in vllm-openai_vX.Y.Z.sif, or else of the course's
    local release=@@release@@ name=${IMAGE##*/} minor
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

#% endif
#% if uses.apptainer
build_image() {
    local layers=$caches/apptainer  # unpacking takes tens of GB
    mkdir -p "$layers/tmp" "$(dirname -- "$IMAGE")" || fail "cannot write to $layers or $IMAGE. Check SCRATCH_DIR."
    export APPTAINER_CACHEDIR=${APPTAINER_CACHEDIR:-$layers} APPTAINER_TMPDIR=${APPTAINER_TMPDIR:-$layers/tmp}
    export SINGULARITY_CACHEDIR=$APPTAINER_CACHEDIR SINGULARITY_TMPDIR=${SINGULARITY_TMPDIR:-$APPTAINER_TMPDIR}
    "${RUNTIME[0]}" build --force "$IMAGE.partial" "$IMAGE_SOURCE" ||
        fail "could not pull $IMAGE_SOURCE. It needs a network and room in $layers. If killed, run it in a job."
    mv -- "$IMAGE.partial" "$IMAGE"
}

#% endif
check_image() {  # an image that cannot import vLLM would fail only after the wait in the queue
    work=$(mktemp -d /tmp/vllm-check.XXXXXX)
    trap 'rm -rf "$work"' EXIT
    echo "Importing vLLM in the image, which may take a minute. Warnings about a missing GPU are normal here."
    hide_broken_torchcodec "$work"
    HF_HUB_OFFLINE=1 "${container[@]}" python3 -c 'import vllm.entrypoints.cli.serve' </dev/null ||
        fail "the model is here, but vLLM cannot be imported in $IMAGE. See the error above, and use another image."
}
