bind_with_links() {  # binds path $1, and whatever the links in it lead to. $2 counts the links followed so far
    [[ $1 == /?* && -e $1 && ${2:-0} -lt 8 ]] || return 0
    local link links target
    if [[ -d $1 && ! -L $1 ]]; then bind "$1"; else bind "${1%/*}"; fi
    [[ -d $1 || -L $1 ]] || return 0
    mapfile -d '' links < <(find "$1" -maxdepth 3 -type l -print0)
    for link in "${links[@]}"; do
        target=$(readlink -- "$link")
        if [[ $target == /* ]]; then
            bind_with_links "$target" $((${2:-0} + 1))
        else  # the container may know the link's folder under either name
            bind_with_links "$(realpath -m --no-symlinks -- "${link%/*}/$target")" $((${2:-0} + 1))
            bind_with_links "$(realpath -- "$link")" $((${2:-0} + 1))
        fi
    done
}
