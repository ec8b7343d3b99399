bind() {  # lets the container see path $1, under that name and under its real one
    [[ $1 == /?* && -e $1 && " ${container[*]} " != *" --bind $1 "* ]] || return 0
    local path
    for path in "$(realpath -- "$1")" "$(realpath --no-symlinks -- "$1")"; do
        [[ $path != *[,:]* ]] || fail "a container cannot be given $path. Rename it without , and :"
        [[ " ${container[*]} " == *" --bind $path "* ]] || container+=(--bind "$path")
    done
}
