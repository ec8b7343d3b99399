#!/bin/bash
# The practice cluster where namespaces are forbidden. Its daemons are ordinary processes, which listen only on loopback.
# `shardlab practice start` runs this under a keeper, which ends all that descends from it, jobs included.
# Slurm listens either on every address or on that of its host name. So nss_wrapper gives each daemon a name of ours.
set -euo pipefail
dir=$1 port=$2
here=$(dirname "$0")
# shellcheck source=slurm/practice/slurm.sh
source "$here/slurm.sh"

# Only this cluster has the port, so only it has these addresses.
write_configuration "$dir" 127.0.0.1 "127.$((port / 256)).$((port % 256))" "$port"
cat >>"$SLURM_CONF" <<TEXT
SlurmdPort=$port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
TaskProlog=$dir/prolog
TEXT
install -m 700 "$here/loopback/prolog.sh" "$dir/prolog"

export LD_PRELOAD=$dir/nss_wrapper.so NSS_WRAPPER_HOSTS=$dir/hosts NSS_WRAPPER_HOSTNAME=login
if [[ $(hostname) != login ]]; then
    echo "fatal: nss_wrapper does not work here" >&2
    exit 1
fi
start_controller "$dir"
for node in node1 node2; do NSS_WRAPPER_HOSTNAME=$node SLURM_CONF=$dir/slurm-$node.conf slurmd -D -N $node & done
wait -n  # when any daemon ends, the cluster ends
