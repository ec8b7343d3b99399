# shellcheck shell=bash disable=SC2154
# Part of namespaces.sh: SSH with keys of its own, and a pretend laptop that can reach the login node and nothing else.
mkdir "$dir/laptop"
for key in host_key laptop/key; do ssh-keygen -q -t ed25519 -N '' -f "$dir/$key"; done
cat >"$dir/sshd_config" <<TEXT
HostKey $dir/host_key
AuthorizedKeysFile $dir/laptop/key.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
LogLevel ERROR
SetEnv SLURM_CONF=$SLURM_CONF
TEXT
echo "* $(cut -d' ' -f1,2 "$dir/host_key.pub")" >"$dir/laptop/known_hosts"
printf '%s\n' "IdentityFile $dir/laptop/key" "IdentitiesOnly yes" "IdentityAgent none" "BatchMode yes" \
    "UserKnownHostsFile $dir/laptop/known_hosts" "UpdateHostKeys no" >"$dir/laptop/config"
printf '#!/bin/sh\nexec %q -F %q "$@"\n' "$(command -v ssh)" "$dir/laptop/config" >"$dir/laptop/ssh"
chmod 700 "$dir/laptop/ssh"
SSHD=$(command -v sshd)
export SSHD
# What sshd's package would have set up. These mounts exist only inside the cluster.
if [[ $EUID -eq 0 && ! -d /run/sshd ]]; then mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd; fi
if [[ $EUID -eq 0 ]] && ! id sshd >/dev/null 2>&1; then
    { cat /etc/passwd && echo "sshd:x:65533:65534::/run/sshd:/bin/false"; } >"$dir/passwd"
    mount --bind "$dir/passwd" /etc/passwd
fi
for part in Session Auth; do  # OpenSSH 9.8 and later come in parts
    program=${SSHD%/*}/../lib/openssh/sshd-${part,}
    if [[ -e $program ]]; then echo "Sshd${part}Path $program" >>"$dir/sshd_config"; fi
done
("$SSHD" -D -e -f "$dir/sshd_config" -p 2222 &)  # should it fail, Slurm goes on without it

unshare --net sleep infinity &
wait_for_own_network $!
echo $! >"$dir/laptop/pid"
ip link add internet type veth peer name eth0 netns $!
ip address add 10.78.0.1/24 dev internet
ip link set internet up
nsenter --target $! --net ip -batch - <<TEXT
link set lo up
address add 10.78.0.2/24 dev eth0
link set eth0 up
route add 10.77.0.1 via 10.78.0.1
TEXT
