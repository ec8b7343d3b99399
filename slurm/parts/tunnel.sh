print_how_to_connect() {  # also adds the route to the fields of the state line
    local login=${LOGIN:-${SLURM_SUBMIT_HOST:-}} user shardlab tunnel
    user=$(id -un)
    shardlab=$(command -v shardlab || echo shardlab)
    cat <<TEXT
Try: srun --jobid=$SLURM_JOB_ID --overlap --gres=none -N1 -n1 -w ${nodes[0]} curl -s --noproxy '*' --unix-socket $SOCKET \
http://localhost/v1/completions -H 'Content-Type: application/json' -d '{"prompt": "The capital of France is"}'
TEXT
    # Without SSH to the node, the login node passes requests on through Slurm.
    tunnel="-p $SSH_PORT -L 127.0.0.1:8000:$private.login/api.sock $user@$login"
    tunnel+=" \"'$shardlab' tunnel $SLURM_JOB_ID --relay\""
    if [[ $NODE_SSH_PORT != 0 ]] && tmp_is_private; then
        echo "This job has a private /tmp, which ssh to ${nodes[0]} may not see. So the tunnel goes through Slurm."
        NODE_SSH_PORT=0
    elif [[ $NODE_SSH_PORT != 0 ]]; then
        tunnel="-N -J $user@$login:$SSH_PORT -L 127.0.0.1:8000:$SOCKET $user@${nodes[0]}"
        [[ $NODE_SSH_PORT == 22 ]] || tunnel+=" -p $NODE_SSH_PORT"
    fi
    echo "On your laptop: ssh -o ExitOnForwardFailure=yes -o ServerAliveInterval=60 $tunnel"
    fields+=(user "$user" login "$login" ssh_port "$SSH_PORT" node_ssh_port "$NODE_SSH_PORT" shardlab "$shardlab")
}
