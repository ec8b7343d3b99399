#!/bin/bash -p
# `ip` in a job on the loopback cluster. Linux gives all of loopback the one address 127.0.0.1, but each node has its own.
# This answers the two questions with which a job script finds that address, and leaves all others to the real ip.
own=$(awk -v node="$SLURMD_NODENAME" '$2 == node {print $1}' "$NSS_WRAPPER_HOSTS")
case " $* " in
*" get ${own%.*}."*) echo "${*: -1} dev lo src $own uid $UID" ;;
*" to $own "*) echo "1: lo    inet $own/8 scope host lo" ;;
*) exec "${0%/*}/system-ip" "$@" ;;
esac
