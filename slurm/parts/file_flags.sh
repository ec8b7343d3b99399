missing_for_vllm() {  # like missing_file, but some flags make vLLM look elsewhere
    local missing
    missing=$(missing_file "$1")
    case $missing in
        config.json) [[ -n $(flag_value --hf-config-path) && -d $1 ]] || echo "$missing" ;;
        tokenizer.json) [[ -n $(flag_value --tokenizer)$(flag_value --skip-tokenizer-init) ]] || echo "$missing" ;;
        *) [[ $(flag_value --load-format) =~ dummy|sharded|tensorizer ]] || echo "$missing" ;;
    esac
}

flag_value() {  # prints the value of vLLM's flag $1, if FLAGS has it; a switch has the value "on"
    local index word value=''
    for index in "${!FLAGS[@]}"; do
        word=${FLAGS[index]%%=*}
        [[ ${word//_/-} == "$1" ]] || continue
        value=${FLAGS[index + 1]:-on}
        if [[ ${FLAGS[index]} == *=* ]]; then value=${FLAGS[index]#*=}; fi
    done
    echo "$value"
}
