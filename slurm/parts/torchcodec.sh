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
