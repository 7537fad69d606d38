#!/bin/sh
# Times small writes that are each synced to the disk, as etcd's write-ahead log is.
# Arguments: a folder, which may not exist yet, and the number of writes.
# Emits `microseconds`: how long they took together. It emits nothing if this host's `dd` or `date` can't tell.

folder=$1
until [ -d "${folder:=/}" ]; do folder=${folder%/*}; done
file=$(mktemp "$folder/.scaleup-sync.XXXXXX")
trap 'rm -f "$file"' EXIT

began=$(date +%s%N)
case $began in *[!0-9]*) exit 0 ;; esac
# An entry in etcd's log has about this size under Kubernetes.
if dd if=/dev/zero of="$file" bs=2300 count="$2" oflag=dsync 2>/dev/null; then
  emit microseconds $((($(date +%s%N) - began) / 1000))
fi
