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
