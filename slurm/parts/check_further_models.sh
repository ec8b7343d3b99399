check_further_model() {  # KIND NAME REVISION INDEX; adds the folder that it needs to further_folders
    local folder=$2 missing
    if [[ $2 == *://* ]]; then return; fi
    if is_hub_id "$2"; then
        if [[ $HF_HUB_OFFLINE == 1 ]]; then find_further_model "$@"; fi
        return
    fi
    if [[ $1 == adapter ]]; then folder=${folder/#\~\//$HOME/}; fi
    [[ -e $folder ]] || fail "the $1 $2 does not exist. Name its folder, or its Hub id (owner/name)."
    if [[ -d $folder ]]; then
        missing=$(missing_in_further_model "$1" "$folder")
        [[ -z $missing ]] || fail "the $1 $2 is incomplete: it has no $missing. Name the folder with that file."
    fi
    further_folders+=("$(realpath --no-symlinks -- "$folder")")
}

find_further_model() {  # KIND HUB_ID REVISION INDEX
    local cache snapshot word=${FLAGS[$4]}
    for cache in "$HF_HUB_CACHE" "${model_caches[@]}"; do
        snapshot=$(MODEL=$2 snapshot_in "$cache" "$3")
        [[ -d $cache && -z $(missing_in_further_model "$1" "$snapshot") ]] || continue
        further_folders+=("$cache/models--${2//\//--}")
        if [[ $cache == "$HF_HUB_CACHE" ]]; then return; fi
        # vLLM looks only in the model's cache, so it gets the folder in place of the id.
        if [[ $word =~ ^(.*\"(path|model)\"[^\"]*\")[^\"]*(.*)$ ]]; then
            FLAGS[$4]=${BASH_REMATCH[1]}$snapshot${BASH_REMATCH[3]}
        else
            FLAGS[$4]=${word%"$2"}$snapshot
        fi
        return
    done
    fail "the $1 $2 is not a folder, and is not complete in $HF_HUB_CACHE. Download it on a login \
node, with fetch.sh and the same flags for vLLM after --." model-missing
}
