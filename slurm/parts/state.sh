print_state() {  # STATE [KEY VALUE]...
    local fields="\"state\": \"$1\""
    shift
    while (($# > 0)); do
        if [[ $1 == *_port || $1 == *_s ]]; then
            fields+=", \"$1\": $2"
        else
            fields+=", \"$1\": $(json_text "$2")"
        fi
        shift 2
    done
    printf '\nSTATE {%s}\n' "$fields" >&2
}

json_text() {
    local text=$1 index character
    printf '"'
    for ((index = 0; index < ${#text}; index++)); do
        character=${text:index:1}
        case $character in
            [\"\\] | [[:cntrl:]]) printf '\\u%04x' "'$character" ;;
            *) printf %s "$character" ;;
        esac
    done
    printf '"'
}
