run_strictly() {  # runs function $1, and exits if one of that function's own commands fails
    # `set -eu` would also stop at harmless failures and unset variables inside `module` and `conda activate`.
    set -o errtrace
    trap 'case ${FUNCNAME[0]} in set_up | on_each_node | run_strictly)
        echo "One of the commands for this site gave status $?." >&2
        exit 1
    esac' ERR
    "$1"
    trap - ERR
    set +o errtrace
}

#% if uses.require_success
require_success() {  # put it after `a && b`, where bash would overlook that a has failed
    return $?
}

#% endif
load_site() {  # runs set_up and settings. From then on, any command that fails ends the script
#% if uses.state_lines
#% set on_exit = on_exit | default("print_ending")
    trap @@on_exit@@ EXIT
    set_ending failed set-up "the site's set_up, in this script's settings, went wrong. See above."
    run_strictly set_up
    set_ending failed settings "a path in this script's settings has a variable that is not set. See above."
    settings
    set_ending failed script "the job script itself went wrong. See the line above."
#% else
    trap 'fail "set_up, above. If only compute nodes have modules, use: srun OPTIONS bash -l $0"' EXIT
    run_strictly set_up
    trap - EXIT
    settings
#% endif
    set -euo pipefail
}
