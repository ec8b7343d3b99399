for_further_models() {  # calls $1 KIND NAME REVISION INDEX for each adapter and draft model that FLAGS name
    local index word flag='' draft='' draft_index draft_revision=main
    local colon_and_text='"[[:space:]]*:[[:space:]]*"([^"]*)"'
    for index in "${!FLAGS[@]}"; do
        word=${FLAGS[index]}
        if [[ $word == -* ]]; then
            flag=${word%%=*}
            [[ $word == *=* ]] || continue
            word=${word#*=}
        fi
        case ${flag//_/-} in
            --lora-m*)
                if [[ $word =~ \"path$colon_and_text ]]; then
                    "$1" adapter "$(printf %b "${BASH_REMATCH[1]//\\\//\/}")" main "$index"
                elif [[ $word == *=* ]]; then
                    "$1" adapter "${word#*=}" main "$index"
                fi
                ;;
            --spec-mo* | --speculative*.model | -sc.model)
                draft=$word
                draft_index=$index
                ;;
            --speculative*.revision | -sc.revision) draft_revision=$word ;;
            --speculative* | -sc)
                if [[ $word =~ \"revision$colon_and_text ]]; then draft_revision=${BASH_REMATCH[1]}; fi
                if [[ $word =~ \"model$colon_and_text ]]; then
                    draft=$(printf %b "${BASH_REMATCH[1]//\\\//\/}")
                    draft_index=$index
                fi
                ;;
        esac
    done
    # In place of a model, it may be a method or a Python class.
    [[ $draft =~ ^(\[?ngram[]_gpu]*|suffix|extract_hidden_states|[[:alnum:]_]+(\.[[:alnum:]_]+)+)?$ && ! -e $draft ]] ||
        "$1" 'draft model' "$draft" "$draft_revision" "$draft_index"
}

is_hub_id() {
    [[ $1 =~ ^[[:alnum:]_][[:alnum:]_.-]*/[[:alnum:]_][[:alnum:]_.-]*$ && ! -e $1 ]]
}

missing_in_further_model() {  # KIND FOLDER: like missing_file. Neither kind needs a tokenizer
    if [[ $1 != adapter ]]; then
        missing_file "$2" | grep -v '^tokenizer' || true
    elif [[ ! -e $2/adapter_config.json ]]; then
        echo adapter_config.json
    else
        holds "$2" 'adapter_model.*' || echo adapter_model.safetensors
    fi
}
