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
