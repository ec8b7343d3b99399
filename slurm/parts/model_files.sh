missing_file() {  # prints a file that the model in folder $1 needs and lacks, or nothing
    local name shards
    [[ -e $1/config.json || -e $1/params.json ]] || { echo config.json; return; }
    shards=$(grep -ohE '"[^"]+\.safetensors"' "$1/model.safetensors.index.json" 2>/dev/null ||
        grep -ohE '"[^"]+\.bin"' "$1/pytorch_model.bin.index.json" 2>/dev/null || true)
    if holds "$1" 'consolidated*.safetensors'; then  # Mistral's own format, which vLLM prefers
        :
    elif [[ -n $shards ]]; then
        while read -r name; do
            [[ -e $1/$name ]] || { echo "$name"; return; }
        done < <(tr -d '"' <<<"$shards" | sort -u)
    elif holds "$1" '*-of-[0-9]*.safetensors'; then
        echo model.safetensors.index.json
        return
    elif ! holds "$1" '*.safetensors' '*.bin' '*.pt' '*.gguf'; then
        echo model.safetensors
        return
    fi
    holds "$1" tokenizer.json tekken.json 'vocab.*' '*.model' '*.model.v*' '*.tiktoken' || echo tokenizer.json
}

holds() {  # whether folder $1 has a file that matches one of the other arguments
    local folder=$1 pattern file
    for pattern in "${@:2}"; do
        for file in "$folder"/$pattern; do
            if [[ -e $file ]]; then return 0; fi
        done
    done
    return 1
}

snapshot_in() {  # prints the folder that revision $2 of MODEL has in cache $1
    local repository=$1/models--${MODEL//\//--} commit=$2
    if [[ -f $repository/refs/$2 && -r $repository/refs/$2 ]]; then
        commit=$(<"$repository/refs/$2")
#% if uses.file_flags or uses.further_models
    elif [[ $2 =~ ^[0-9a-f]{7,39}$ ]]; then  # a short commit
        local same_start=("$repository/snapshots/$2"*)
        if [[ ${#same_start[@]} == 1 && -d ${same_start[0]} ]]; then commit=${same_start[0]##*/}; fi
#% endif
    fi
    echo "$repository/snapshots/$commit"
}
