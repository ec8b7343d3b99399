# shellcheck shell=bash
# What both kinds of practice cluster need: Slurm's files, a key that no other user can read, and the controller.

write_configuration() {  # FOLDER LOGIN_ADDRESS NODES_NETWORK PORT
    local dir=$1 gpu slurm_year cgroups=cgroup/v1
    export SLURM_CONF=$dir/slurm.conf
    mkdir -p "$dir"/{state,spool/node1,spool/node2,dev}
    sed "s|@DIR@|$dir|g; s|@USER@|$(id -u)|; s|@LOGIN@|$2|; s|@NETWORK@|$3|; s|@PORT@|$4|" \
        "${BASH_SOURCE[0]%/*}/slurm.conf" >"$SLURM_CONF"
    # Job ids follow the clock, so that a log left by an earlier cluster is not taken for a new job's.
    echo "FirstJobId=$(($(date +%s) % 10000000 + 1))" >>"$SLURM_CONF"
    # Left to detect control groups, slurmd asks the machine's systemd for one. Before 24.05 they cannot be switched off,
    # but the v1 plug-in does nothing unless a job is to be confined.
    slurm_year=$(slurmd -V | awk -F '[ .]' '{print $2}')
    if ((slurm_year >= 24)); then cgroups=disabled; fi
    echo "CgroupPlugin=$cgroups" >"$dir/cgroup.conf"
    for gpu in 0 1 2 3; do ln -s /dev/null "$dir/dev/gpu$gpu"; done
    echo "Name=gpu File=$dir/dev/gpu[0-3]" >"$dir/gres.conf"
    printf '%s\n' "127.0.0.1 localhost" "$2 login" "$3.11 node1" "$3.12 node2" >"$dir/hosts"
}

start_munge() {  # FOLDER NAME
    munged --foreground --force --key-file="$1/munge.key" --socket="$1/$2.sock" \
        --pid-file="$1/$2.pid" --seed-file="$1/$2.seed" &
    until [[ -S $1/$2.sock ]]; do kill -0 $!; sleep 0.05; done
}

start_controller() {  # FOLDER. Afterwards, a node's slurmd can start with slurm-NODE.conf
    local dir=$1 node
    (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
    start_munge "$dir" munge
    # Both nodes get the same message, and one munged would refuse it the second time, as a replay.
    for node in node1 node2; do
        start_munge "$dir" "munge-$node"
        sed "s|/munge.sock|/munge-$node.sock|" "$SLURM_CONF" >"$dir/slurm-$node.conf"
    done
    slurmctld -D &
}
