# The report, once the server answers.

report_ready() {
    local load_s transport=local warning='' fields=(node "${nodes[0]}" socket "$SOCKET")
    echo "READY after $SECONDS s: node=${nodes[0]} socket=$SOCKET"
#% if uses.tunnel
    print_how_to_connect
#% endif
    load_s=$(in_ranks_log '(Loading weights took|Model loading took \S+ GiB memory and) \K[0-9.]+' |
        LC_ALL=C awk '$1 > most { most = $1 } END { if (NR) printf "%.0f", most }')
    if [[ -n $load_s ]]; then echo "Loading: the slowest rank read its weights in $load_s s."; fi
#% if uses.several_nodes
    print_transport
#% endif
    print_state ready "${fields[@]}" ready_s "$SECONDS" load_s "${load_s:-null}" transport "$transport" warning "$warning"
}

in_ranks_log() {  # prints each different match of pattern $1
    LC_ALL=C grep -aoP "$1" "$private/ranks.log" | sort -u || true
}
