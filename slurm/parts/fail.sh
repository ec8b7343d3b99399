fail() {
#% if uses.state_lines
    set_ending failed "${2:-settings}" "$1"  # a sentence, and a cause for programs
#% else
    echo "FAILED: $1" >&2
#% endif
    exit 1
}
