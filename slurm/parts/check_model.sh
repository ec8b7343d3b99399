# The model. A missing file would show only after the wait in the queue.

check_model() {
    revision=main
#% if uses.file_flags
    if [[ -n $(flag_value --revision) ]]; then revision=$(flag_value --revision); fi
#% endif
    choose_model_cache has_all_files
    if [[ $HF_HUB_OFFLINE == 1 ]]; then unset HF_TOKEN; fi
    local snapshot
    snapshot=$(snapshot_in "$HF_HUB_CACHE" "$revision")
    if [[ -d $MODEL ]]; then
        check_model_folder "$MODEL" "Name the folder that has config.json, all the weights and the tokenizer."
    elif [[ ! -e $MODEL && $HF_HUB_OFFLINE == 1 ]]; then
        local places=$HF_HUB_CACHE${SHARED_MODELS:+ or $SHARED_MODELS}
        local absent="$MODEL is not a folder, and is not in $places."
        local advice="Download it first, with fetch.sh."
#% if uses.file_flags
        if [[ $revision != main ]]; then
            absent="revision $revision of $MODEL is not downloaded to $places."
            advice="Download it first, with: bash -l fetch.sh $MODEL --revision $revision"
        fi
#% endif
        [[ -d $snapshot ]] || fail "$absent $advice" model-missing
        check_model_folder "$snapshot" "$advice"
    fi
#% if uses.file_flags
    # Offline, vLLM may not find a cached commit from its first characters.
    if [[ ${snapshot##*/} == "$revision"?* ]]; then FLAGS+=(--revision "${snapshot##*/}"); fi
#% endif
}

#% set find_missing = "missing_for_vllm" if uses.file_flags else "missing_file"
has_all_files() {  # whether cache $1 holds all of MODEL
    [[ -z $(@@find_missing@@ "$(snapshot_in "$1" "$revision")") ]]
}

check_model_folder() {  # FOLDER ADVICE
    local missing
    missing=$(@@find_missing@@ "$1")
    [[ -z $missing ]] || fail "$MODEL is incomplete: $missing is not in $1. $2" model-missing
}
