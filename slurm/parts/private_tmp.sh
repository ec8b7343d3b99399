tmp_is_private() {  # whether this job's /tmp is another folder than the node's own
    # shellcheck disable=SC2016
    local mount_of_tmp='$5 == "/tmp" { mount = $3 " " $4 } END { print mount }' ours nodes_own
    ours=$(awk "$mount_of_tmp" /proc/self/mountinfo)
    if nodes_own=$(awk "$mount_of_tmp" /proc/1/mountinfo 2>/dev/null) && [[ $ours != "$nodes_own" ]]; then
        return 0
    fi
    [[ ${ours#* } == *"$SLURM_JOB_ID"* ]]  # some sites hide other users' processes
}
