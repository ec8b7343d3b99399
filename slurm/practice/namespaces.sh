#!/bin/bash
# The first process of the practice cluster; `shardlab practice start` runs it in new namespaces.
# Everything else descends from it, so when it ends the kernel ends the whole cluster, jobs included.
# The bridge exists only in here: the machine's own network is untouched, and the nodes have no internet.
set -euo pipefail
if [[ $$ -ne 1 ]]; then
    echo "This changes the network of the namespace it runs in. Use: shardlab practice start" >&2
    exit 2
fi
dir=$1
if [[ ${2:-} == private-tmp ]]; then mkdir "$dir/tmp"; fi
trap 'exit 0' TERM INT
trap 'sleep 1' EXIT  # running jobs were told to end too; let them remove their folders

# shellcheck source=slurm/practice/slurm.sh
source "$(dirname "$0")/slurm.sh"
write_configuration "$dir" 10.77.0.1 10.77.0 6817
mount --bind "$dir/hosts" /etc/hosts
if [[ -d /run/nscd ]]; then mount -t tmpfs tmpfs /run/nscd; fi  # it would answer with the real machine's hosts

hostname login
ip link set lo up
ip link add fabric type bridge
ip address add 10.77.0.1/24 dev fabric
ip link set fabric up

wait_for_own_network() {  # until process $1 has left this network namespace
    while [[ $(readlink "/proc/$1/ns/net") == "$(readlink /proc/1/ns/net)" ]]; do sleep 0.05; done
}

if command -v sshd >/dev/null && command -v ssh >/dev/null; then
    # shellcheck source=slurm/practice/ssh.sh
    source "$(dirname "$0")/ssh.sh"
fi

start_controller "$dir"

run_with_private_tmp() {  # FOLDER COMMAND...: runs in a mount namespace of its own
    set -e
    mount -t tmpfs -o mode=1777 tmpfs "$1"
    local entry
    # This cluster's files are in /tmp, and the course or your work may be. Folders made later stay hidden.
    while read -rd '' entry; do
        mkdir "$1/${entry##*/}"
        mount --rbind "$entry" "$1/${entry##*/}" || true  # it may have gone since
    done < <(find /tmp -mindepth 1 -maxdepth 1 -type d -user "$EUID" -print0)
    mount --rbind "$1" /tmp
    exec "${@:2}"
}

node() {  # runs in the node's own network, host name, IPC and mount namespaces
    set -e
    hostname "node$1"
    cp /etc/hosts "${SLURM_CONF%/*}/hosts.node$1"  # as on real nodes, each has its own
    mount --bind "${SLURM_CONF%/*}/hosts.node$1" /etc/hosts
    mount -t tmpfs tmpfs /dev/shm  # or ranks could talk through shared memory, which real nodes cannot
    ip link set lo up
    until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
    ip address add "10.77.0.1$1/24" dev eth0
    ip link set eth0 up
    if [[ -n ${SSHD:-} ]]; then "$SSHD" -D -e -f "${SLURM_CONF%/*}/sshd_config" -p 22 & fi
    export SLURM_CONF=${SLURM_CONF%/*}/slurm-node$1.conf
    if [[ -d ${SLURM_CONF%/*}/tmp ]]; then  # slurmd's jobs get it, and sshd's sessions do not
        exec unshare --mount bash -c "$(declare -f run_with_private_tmp)"'; run_with_private_tmp "$@"' bash \
            "${SLURM_CONF%/*}/tmp" slurmd -D -N "node$1"
    fi
    exec slurmd -D -N "node$1"
}
node_pids=()
for n in 1 2; do
    unshare --net --uts --ipc --mount bash -c "$(declare -f node run_with_private_tmp); node $n" &
    wait_for_own_network $!
    ip link add "node$n" type veth peer name eth0 netns $!
    ip link set "node$n" master fabric up
    node_pids[n]=$!
done

add_slow_network() {  # eth1, between the two nodes. A job uses it only if it asks for it, as with FABRIC=eth1
    ip link add eth1 netns "${node_pids[1]}" type veth peer name eth1 netns "${node_pids[2]}" || return
    for n in 1 2; do
        local in_node=(nsenter --target "${node_pids[n]}" --net)
        "${in_node[@]}" tc qdisc add dev eth1 root tbf rate 25mbit burst 64k latency 400ms || return
        "${in_node[@]}" ip address add "10.79.0.1$n/24" dev eth1
        "${in_node[@]}" ip link set eth1 up
    done
}
add_slow_network || echo "There is no slow network: it needs tc, and the kernel's sch_tbf."
wait -n  # when any daemon ends, the cluster ends
