#!/bin/bash
# JupyterLab in a job, for a site without a JupyterHub. Submit it from your copy of the course, with `jupyter` on PATH:
#
#   sbatch --export=ALL --account=ACCOUNT --partition=PARTITION slurm/jupyter.sbatch
#
# Success is a line starting READY in jupyter-JOBID.log, followed by what to type on your laptop.
# It is charged until you choose File > Shut Down, cancel it, or leave it unused for IDLE_TIMEOUT_S.

# --- What to ask Slurm for. Options on the sbatch command line override these.
#SBATCH --job-name=jupyter
#SBATCH --output=jupyter-%j.log
#SBATCH --no-requeue
#SBATCH --time=04:00:00
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G

# --- Your site. Add any `module load` or `source .../environment.sh` here.
LOGIN=${LOGIN:-${SLURM_SUBMIT_HOST:-}}  # the login node, as your laptop knows it
SSH_PORT=${SSH_PORT:-22}                # its port
NODE_SSH_PORT=${NODE_SSH_PORT:-22}      # that of the compute nodes; 0 where SSH to them is forbidden
IDLE_TIMEOUT_S=${IDLE_TIMEOUT_S:-3600}  # an idle kernel ends after this long, and then so does an idle server

# shardlab's repository assembles this file from slurm/parts, so edit those there. In your own copy, edit this file.

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

set -euo pipefail
[[ -n ${SLURM_JOB_ID:-} ]] || fail "this is a job script. Submit it: sbatch $0"
command -v jupyter-lab >/dev/null || fail "jupyter-lab is not on PATH. Activate the course's environment, and give sbatch --export=ALL."

# The password is in a file that only you can read, and never in this log.
private=$(mktemp -d "/tmp/jupyter-$SLURM_JOB_ID.XXXXXX")
export JUPYTER_RUNTIME_DIR=$private JUPYTER_TOKEN_FILE=$PWD/.jupyter-$SLURM_JOB_ID.token
trap 'kill "${server:-}" 2>/dev/null || true; rm -rf "$private" "$JUPYTER_TOKEN_FILE"' EXIT
trap 'exit 143' TERM INT
unset JUPYTER_TOKEN
(umask 077 && od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$JUPYTER_TOKEN_FILE")

tmp_is_private() {  # whether this job's /tmp is another folder than the node's own
    # shellcheck disable=SC2016
    local mount_of_tmp='$5 == "/tmp" { mount = $3 " " $4 } END { print mount }' ours nodes_own
    ours=$(awk "$mount_of_tmp" /proc/self/mountinfo)
    if nodes_own=$(awk "$mount_of_tmp" /proc/1/mountinfo 2>/dev/null) && [[ $ours != "$nodes_own" ]]; then
        return 0
    fi
    [[ ${ours#* } == *"$SLURM_JOB_ID"* ]]  # some sites hide other users' processes
}

if tmp_is_private; then NODE_SSH_PORT=0; fi  # ssh to the node might not see a socket there

me=$(id -un) node=$SLURMD_NODENAME
if [[ $NODE_SSH_PORT == 0 ]]; then  # a port that the login node can reach; that last hop is not encrypted
    port=$((30000 + SLURM_JOB_ID % 2500))
    listen=(--ip=0.0.0.0 --port="$port" --ServerApp.port_retries=0) ask=("http://127.0.0.1:$port/api")
    tunnel="-p $SSH_PORT -L 127.0.0.1:8888:$node:$port $me@$LOGIN"
else
    listen=(--sock="$private/lab.sock") ask=(--unix-socket "$private/lab.sock" http://localhost/api)
    tunnel="-J $me@$LOGIN:$SSH_PORT -p $NODE_SSH_PORT -L 127.0.0.1:8888:$private/lab.sock $me@$node"
fi
jupyter-lab "${listen[@]}" --no-browser --allow-root --MappingKernelManager.transport_encryption=auto \
    --MappingKernelManager.cull_idle_timeout="$IDLE_TIMEOUT_S" \
    --ServerApp.shutdown_no_activity_timeout="$IDLE_TIMEOUT_S" &
server=$!

until [[ -n $(compgen -G "$private/jpserver-*.json") ]] && curl -sf -o /dev/null --noproxy '*' "${ask[@]}"; do
    kill -0 "$server" 2>/dev/null || fail "JupyterLab ended. See the first error above."
    ((SECONDS < 600)) || fail "JupyterLab is not ready after 10 minutes."
    sleep 0.5
done
cat <<TEXT
READY on $node
On your laptop: ssh -N -o ExitOnForwardFailure=yes -o ServerAliveInterval=60 $tunnel
Then open http://127.0.0.1:8888, and give it the token from: cat ${JUPYTER_TOKEN_FILE@Q}
TEXT
wait "$server"
