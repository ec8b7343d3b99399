#!/bin/bash
#% block usage
#% if stands_alone
# Serve one model with vLLM on one node or many: tensor parallel inside each node, pipeline parallel across them.
#
#   sbatch --export=ALL --account=ACCOUNT --partition=PARTITION --nodes=2 --gpus-per-node=4 serve.sbatch MODEL [vllm flags]
#% else
# Serve one model with vLLM. This script holds only the steps that its job uses; for another job, make a new one.
#
#   @@submit_line@@
#
# @@summary@@
#% endif
#
# Download the model first. Success is a line starting READY in serve-JOBID.log, followed by commands that reach the
# server. Stop it with scancel. However the job ends, the last line of its log says why.

#% endblock
# --- 1. What to ask Slurm for, and what the job does. Options on the sbatch command line override the request.
#% if not uses.several_nodes
# It has no steps for a second node. For more nodes, give --nodes to shardlab script.
#% endif
#% block names
#SBATCH --job-name=vllm-serve
#SBATCH --output=serve-%j.log
#% endblock
#SBATCH --no-requeue
#SBATCH --ntasks-per-node=1
#% if stands_alone
#SBATCH --time=00:15:00
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1  # if your site wants --gres=gpu:N, put that here: the two do not override each other
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G

#% else
@@request@@

#% endif
main() {  # runs once, on the first node
    load_settings "$@"
    check_inputs         # with CHECK_ONLY=1, the script needs no job and ends here
#% if uses.several_nodes
    choose_layout        # sets layout (TP, PP, --nnodes ...), and HEAD:PORT, where the ranks meet
#% else
    choose_layout        # sets layout (TP, PP ...)
#% endif
    make_private_socket  # sets SOCKET
#% if uses.container
    choose_container     # sets container, which is empty without an IMAGE
#% else
    container=()         # none: the job runs the vllm on PATH
#% endif
    serve=("${container[@]}" vllm serve "$MODEL" "${layout[@]}" "${FLAGS[@]}")
#% if uses.own_steps
    if declare -F before_server >/dev/null; then before_server; fi  # a function of your own, if you define one
#% endif
    srun_on_every_node rank
    wait_until_ready
    report_ready         # prints READY, and the state line for programs
    watch_until_the_end
}

rank() {  # runs once on every node
    prepare_node
#% if uses.ray
    if [[ $BACKEND == ray ]]; then
        join_ray
    elif ((SLURM_PROCID == 0)); then
        "${serve[@]}" --node-rank 0 --uds "$SOCKET" &
    else
        "${serve[@]}" --node-rank "$SLURM_PROCID" --headless &
    fi
#% elif uses.several_nodes
    if ((SLURM_PROCID == 0)); then
        "${serve[@]}" --node-rank 0 --uds "$SOCKET" &
    else
        "${serve[@]}" --node-rank "$SLURM_PROCID" --headless &
    fi
#% else
    "${serve[@]}" --uds "$SOCKET" &
#% endif
    wait -n
    echo "rank $SLURM_PROCID on $SLURMD_NODENAME ended with status $?"
    exit 1  # even after a clean exit, since the job cannot work without this rank
}

# --- 2. Your site and your job. Edit them here, or export those written as NAME=${NAME:-...} before submitting.
#% include "set_up.sh"
#% if uses.on_each_node
on_each_node() {  # the same, for what differs from node to node
@@on_each_node@@
}

#% endif
settings() {
#% filter with_values(settings)
    MODEL=''                                  # a first argument replaces it
    FLAGS=()                                  # for vllm serve; further arguments are added
#% if stands_alone
    GPUS=''                                   # on each node, if asked for with --gres; empty: ask Slurm
#% else
    GPUS=1                                    # on each node, if asked for with --gres
#% endif
    TP=''                                     # the tensor parallel size; empty: the model's GPUs on one node
#% if uses.replicas
    REPLICAS=${REPLICAS:-1}                   # copies of the model behind the one socket; each stays within a node
#% endif
#% if uses.ray
    BACKEND=${BACKEND:-native}                # native or ray
#% endif
#% if uses.container
    IMAGE=${IMAGE:-}                          # a container; empty: the vllm on PATH
    RUNTIME=(apptainer exec --nv)             # what runs IMAGE, with its flags
#% endif
#% if stands_alone
    # RUNTIME may also be (singularity exec --nv) or (shifter).
#% endif
    PLANNED_VLLM=''                           # the release for which the flags were chosen; empty: any
    OLDEST_VLLM=0.11.1                        # the oldest that has the model and these flags
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
#% if uses.several_nodes
    FABRIC=${FABRIC:-}                        # the fast network, such as ib0; empty: follow the node names
#% endif
#% if uses.tunnel
    LOGIN=${LOGIN:-}                          # the login node, as your laptop knows it; empty: where you submit
    SSH_PORT=${SSH_PORT:-22}                  # its port
    NODE_SSH_PORT=${NODE_SSH_PORT:-22}        # that of the compute nodes; 0 where SSH to them is forbidden
#% endif
#% if uses.idle
    IDLE_TIMEOUT_S=${IDLE_TIMEOUT_S:-0}       # end after this long without a request; 0: never
#% endif
    READY_TIMEOUT_S=${READY_TIMEOUT_S:-1800}  # reading hundreds of GB takes a while
    JOIN_TIMEOUT_S=${JOIN_TIMEOUT_S:-120}     # for every node to report
    STUCK_TIMEOUT_S=${STUCK_TIMEOUT_S:-600}   # end after this long without a sign of life; 0: never
#% if uses.lease
    LEASE_FILE=${LEASE_FILE:-}                # end when this file stops changing; a lesson's kernel sets it
    LEASE_TIMEOUT_S=${LEASE_TIMEOUT_S:-300}   # for this long
#% endif
#% endfilter
}

#% block client
# To use the server inside this job, define a function `client` here. It gets $SOCKET, and the job ends when it does.

#% endblock
# --- 3. The steps that main and rank call. You need not read on.

#% if stands_alone
#% include "origin.sh"
#% endif
#% include "ending.sh"
#% include "fail.sh"
#% include "state.sh"
#% include "checks.sh"
#% include "load_site.sh"
#% include "release.sh"
#% include "check_model.sh"
#% include "caches.sh"
#% include "model_files.sh"
#% if uses.file_flags
#% include "file_flags.sh"
#% endif
#% if uses.further_models
#% include "further_models.sh"
#% include "check_further_models.sh"
#% endif
#% include "layout.sh"
#% if uses.several_nodes
#% include "network.sh"
#% endif
#% include "lifetime.sh"
#% if uses.container
#% include "container.sh"
#% include "host_software.sh"
#% endif
#% if uses.apptainer
#% include "bind.sh"
#% include "bind_with_links.sh"
#% endif
#% include "ranks.sh"
#% include "torchcodec.sh"
#% include "deep_gemm.sh"
#% if uses.ray
#% include "ray.sh"
#% endif
#% include "waiting.sh"
#% if uses.lease
#% include "lease.sh"
#% endif
#% include "report.sh"
#% if uses.tunnel
#% include "tunnel.sh"
#% include "private_tmp.sh"
#% endif
#% include "watching.sh"
#% if uses.idle
#% include "idle.sh"
#% endif
main "$@"
